//! The version last read of each object, so that a poll can ask only whether it has changed.

use std::collections::VecDeque;
use std::sync::Arc;

use reqwest::header::{ETAG, HeaderValue};

use super::Location;
use crate::fetch::retry::Reply;

/// A control-plane node reads about 30 objects, some 200 KiB in all.
const MOST_OBJECTS: usize = 256;
const MOST_BYTES: usize = 2 << 20;

/// Only an `ETag` counts. `Last-Modified` would hide a second write within a second, and a restored older file.
pub struct Version {
    pub tag: HeaderValue,
    pub body: Vec<u8>,
}

#[derive(Default)]
pub struct Remembered(VecDeque<(Location, Arc<Version>)>);

impl Remembered {
    pub fn get(&self, location: &Location) -> Option<Arc<Version>> {
        self.0.iter().find(|(known, _)| known == location).map(|(_, version)| version.clone())
    }

    pub fn set(&mut self, location: &Location, reply: Option<&Reply>) {
        self.0.retain(|(known, _)| known != location);
        let Some(reply) = reply.filter(|reply| reply.body.len() <= MOST_BYTES) else { return };
        let Some(tag) = reply.headers.get(ETAG) else { return };
        // A header value shares the connection's whole read buffer, which a copy lets go of.
        let Ok(tag) = HeaderValue::from_bytes(tag.as_bytes()) else { return };
        self.0.push_back((location.clone(), Arc::new(Version { tag, body: reply.body.clone() })));
        while self.0.len() > MOST_OBJECTS || self.bytes() > MOST_BYTES {
            self.0.pop_front();
        }
    }

    fn bytes(&self) -> usize {
        self.0.iter().map(|(_, version)| version.body.len() + version.tag.len()).sum()
    }
}
