//! What has to be set up in the process before any work, while it has one thread.

use std::{env, fs};

use tokio::runtime::Builder;

use crate::input::env_file;
use crate::problem::{Code, OrProblem, Result};

/// The files that `nodeupd.service` reads, in its order.
const UNIT_ENVIRONMENT: [&str; 2] = ["/etc/environment", super::nodeup::ENVIRONMENT_FILE];

/// Without a limit the pool, and the heap with it, grows towards one thread for each resource. Each of up to 12
/// downloads holds a thread while it may need another for DNS, so there must be more than that.
const BLOCKING_THREADS: usize = 16;

pub fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // The work is mostly waiting, and a thread for each core of a large machine would only cost memory.
    run(Builder::new_multi_thread().worker_threads(2), work)
}

/// For a few requests in a row, each of which would otherwise be handed from thread to thread.
pub fn block_on_one_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    run(&mut Builder::new_current_thread(), work)
}

fn run<T>(builder: &mut Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = builder.max_blocking_threads(BLOCKING_THREADS).enable_all().build();
    let runtime = runtime.or_problem(Code::FactsUnavailable, "cannot start threads")?;
    let result = runtime.block_on(work);
    // Whatever is still running is safe to cut off, and a stop must not wait for it.
    runtime.shutdown_background();
    result
}

/// glibc would give each thread a heap of its own, and keep them all long after the threads have ended.
#[allow(unsafe_code)]
pub fn share_heaps() {
    // SAFETY: it only sets a number in the allocator, and no other thread exists yet. Rust has no call for it.
    #[cfg(target_env = "gnu")]
    unsafe {
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, 2)
    };
}

/// Gives a command the proxies, endpoints and credentials that the daemon has. Variables that are set already stay.
#[allow(unsafe_code)]
pub fn adopt_unit_environment() {
    let texts = UNIT_ENVIRONMENT.map(|path| fs::read_to_string(path).unwrap_or_default());
    for (name, value) in texts.iter().rev().flat_map(|text| env_file::parse(text)) {
        let can_be_set = !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0');
        if can_be_set && env::var_os(&name).is_none() {
            // SAFETY: no other thread exists yet. The AWS SDK reads the environment itself, so nothing else would do.
            unsafe { env::set_var(name, value) };
        }
    }
}

/// A static glibc would load the host's NSS modules, which are built for another glibc and can abort the process.
#[cfg(all(target_env = "gnu", target_feature = "crt-static"))]
#[allow(unsafe_code)]
pub fn use_built_in_name_services() {
    use std::ffi::{c_char, c_int};

    unsafe extern "C" {
        fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
    }
    for (database, services) in [(c"passwd", c"files"), (c"group", c"files"), (c"hosts", c"files dns")] {
        // SAFETY: both are NUL-terminated constants, and no other thread exists yet. glibc offers no other way.
        unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
    }
}

#[cfg(not(all(target_env = "gnu", target_feature = "crt-static")))]
pub fn use_built_in_name_services() {}
