//! The generators of user data, through the built binary.

mod aks_call;
mod aks_request;
mod eks;
#[allow(dead_code)]
#[path = "../cloud/mock.rs"]
mod mock;
mod program;
mod scripts;

use std::io::Read;

fn gunzip(bytes: &[u8]) -> String {
    let mut text = String::new();
    flate2::read::GzDecoder::new(bytes).read_to_string(&mut text).unwrap();
    text
}

impl program::Desk {
    #[track_caller]
    fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.read(name);
        assert!(text.contains(from), "{name} lacks {from:?}");
        self.write(name, text.replacen(from, to, 1));
    }
}
