//! Functions of dates and times.
//!
//! Each argument becomes a [`moment`]: what the clocks of some zone show, and their offset then. An
//! instant is in the zone that its type names. A date, a plain timestamp and text without an offset
//! are in the session's.
//!
//! [`arithmetic`], [`calendar`], [`epoch`] and [`text`] list the functions. A [`pattern`] prints a
//! time, and [`parse`] reads one by it.

mod arithmetic;
mod calendar;
mod epoch;
mod moment;
mod parse;
mod pattern;
mod text;

use super::overload::Overload;

pub use arithmetic::is_unit;

pub fn overloads() -> Vec<Overload> {
    [arithmetic::overloads(), calendar::overloads(), epoch::overloads(), text::overloads()].concat()
}
