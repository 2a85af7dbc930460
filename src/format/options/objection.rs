//! What is wrong with a table's options, and what that keeps us from doing.

/// What an objection stops. Every one stops the CREATE or ALTER that would introduce it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Blocks {
    Nothing,
    Writes,
    /// Blocks writes too, since a write also reads.
    Reads,
}

/// One thing that is wrong with a table's options.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Objection {
    pub blocks: Blocks,
    pub message: String,
}
