//! Turns a decoder's panic into an error: the Parquet and ORC crates assert some of what a damaged
//! file can break.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use datafusion::common::{Result, exec_err};

thread_local!(static IS_DECODING: Cell<bool> = const { Cell::new(false) });

pub fn without_panic<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    static HOOK: Once = Once::new();
    HOOK.call_once(log_decoder_panics);
    let was_decoding = IS_DECODING.replace(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(was_decoding);
    outcome.unwrap_or_else(|_| exec_err!("it is damaged"))
}

/// A panic that becomes an error is not reported as a crash. All others go on to the usual hook.
fn log_decoder_panics() {
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match IS_DECODING.get() && cfg!(panic = "unwind") {
        true => log::debug!("a decoder {panic}"),
        false => usual(panic),
    }));
}
