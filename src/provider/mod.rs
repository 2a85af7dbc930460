//! Paimon's catalogs and tables behind DataFusion's traits.
//!
//! Say DataFusion plans `SELECT * FROM lake.shop.orders`.
//!
//! 1. The session's [`list`] of catalogs has `lake`, a [`catalog`], which opens `shop.orders`.
//! 2. The name turns out to be a [`table`], whose scan `read` plans, together with a [`fallback`]
//!    branch if it has one. It could also have been a [`view`], or a [`system`] table such as
//!    `orders$files`.
//!
//! [`external`] opens a table by its folder, outside any catalog.

pub mod catalog;
pub mod external;
mod fallback;
pub mod list;
pub mod system;
pub mod table;
pub mod view;
