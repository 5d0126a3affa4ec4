//! A library for `LD_PRELOAD` that logs each change to the file system in `$WATCH_LOG`, and kills
//! the process just before change number `$WATCH_KILL_AT`. The tests compile it.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::io::Write;
use std::sync::atomic::{AtomicU32, Ordering};

unsafe extern "C" {
    fn dlsym(handle: c_long, name: *const c_char) -> usize;
    safe fn raise(signal: c_int) -> c_int;
}

const RTLD_NEXT: c_long = -1;

fn note(operation: &str, subject: String) {
    static CHANGES: AtomicU32 = AtomicU32::new(0);
    if std::env::var("WATCH_KILL_AT")
        .is_ok_and(|at| at == CHANGES.fetch_add(1, Ordering::SeqCst).to_string())
    {
        raise(9);
    }
    if let Ok(log) = std::env::var("WATCH_LOG") {
        let mut log = std::fs::File::options().append(true).create(true).open(log).unwrap();
        log.write_all(format!("{operation} {subject}\n").as_bytes()).unwrap();
    }
}

fn text(path: *const c_char) -> String {
    unsafe { CStr::from_ptr(path) }.to_string_lossy().into()
}

macro_rules! watch {
    ($($name:ident($($argument:ident: $type:ty),*) => $subject:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            note(stringify!($name), $subject);
            unsafe {
                let real = dlsym(RTLD_NEXT, concat!(stringify!($name), "\0").as_ptr().cast());
                std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> c_int>(real)($($argument),*)
            }
        }
    )*};
}

watch! {
    fsync(file: c_int) => std::fs::read_link(format!("/proc/self/fd/{file}")).unwrap().display().to_string();
    rename(from: *const c_char, to: *const c_char) => format!("{} {}", text(from), text(to));
    linkat(a: c_int, from: *const c_char, b: c_int, to: *const c_char, flags: c_int) => format!("{} {}", text(from), text(to));
    unlink(path: *const c_char) => text(path);
    rmdir(path: *const c_char) => text(path);
}
