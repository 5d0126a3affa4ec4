//! The component's export, and the symbols that it replaces in libc.

use crate::engine::{bindings, position, wit};
use crate::{Job, Result};

unsafe extern "Rust" {
    /// Defined by `#[wasmgrid_sdk::main]`.
    safe fn __wasmgrid_main(job: &Job) -> Result<()>;
}

struct Component;

impl bindings::Guest for Component {
    fn run() -> Result<(), String> {
        std::panic::set_hook(Box::new(|panic| {
            let site = panic.location().map(|location| wit::Site {
                operator: "panic".into(),
                file: location.file().into(),
                line: location.line(),
            });
            wit::fail(panic.payload_as_str().unwrap_or("a panic"), site.as_ref(), position());
        }));
        crate::tasks::run_main(__wasmgrid_main).map_err(|error| format!("{error:#}"))
    }
}

bindings::export!(Component with_types_in bindings);

/// Libc compares a byte at a time, which would slow every `String` key.
///
/// # Safety
/// Both pointers must be valid for `len` reads.
#[unsafe(no_mangle)]
unsafe extern "C" fn memcmp(a: *const u8, b: *const u8, len: usize) -> i32 {
    if len == 0 {
        return 0;
    }
    // SAFETY: the caller's promise.
    let [a, b] = [a, b].map(|bytes| unsafe { std::slice::from_raw_parts(bytes, len) });
    wasmgrid_core::simd::compare(a, b) as i32
}
