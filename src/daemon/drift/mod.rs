//! Notices and repairs what others change.

use super::pass::{Halt, Pass};
use crate::source::Planned;

#[derive(Default)]
pub struct Memory {}

pub(super) async fn look(pass: &mut Pass<'_>, _: &Planned, _may_repair: bool) -> Result<(), Halt> {
    let Memory {} = pass.node.drift;
    Ok(())
}
