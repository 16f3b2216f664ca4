//! Gives back the memory that a pass needed and waiting does not.

use std::fs;
use std::ops::Range;

use nix::libc;

/// The program's code stays in the page cache, from which the next pass maps it again.
#[allow(unsafe_code)]
pub fn release() {
    // SAFETY: it only returns the allocator's free pages, under the allocator's locks. Rust has no call for it.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0)
    };
    if let Some(code) = own_code() {
        // SAFETY: nothing has written to this mapping, so each page comes back from the file as it was.
        unsafe { libc::madvise(code.start as *mut libc::c_void, code.len(), libc::MADV_DONTNEED) };
    }
}

/// The mapping that holds this function, if it is of a file and cannot be written.
fn own_code() -> Option<Range<usize>> {
    let here = own_code as fn() -> _ as usize;
    fs::read_to_string("/proc/self/maps").ok()?.lines().find_map(|line| {
        let [addresses, "r-xp", _, _, inode, ..] = line.split_whitespace().collect::<Vec<_>>()[..] else { return None };
        let (start, end) = addresses.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        (inode != "0" && range.contains(&here)).then_some(range)
    })
}
