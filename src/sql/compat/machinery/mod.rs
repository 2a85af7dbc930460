//! What the repairs are built from. Nothing here mends a defect by itself.

pub mod coercion;
pub mod function;
pub mod identity;
pub mod operands;
pub mod pass_through;
pub mod plans;
pub mod precision;
pub mod rules;
pub mod syntax;
mod unions;
