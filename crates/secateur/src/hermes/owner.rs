//! Which links between sessions may be followed, given who owns them. An owner is Hermes's `user_id`.

/// The owner of a line of linked sessions. Hermes leaves some sessions of a user without an owner, so a line may pass
/// through those, but never from one owner to another.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct LineOwner(Option<String>);

impl LineOwner {
    pub(crate) fn of(owner: Option<&str>) -> Self {
        Self(owner.map(str::to_owned))
    }

    /// Whether the line may go on to a session with this owner. If it had no owner so far, it now has this one.
    pub(crate) fn enters(&mut self, owner: Option<&str>) -> bool {
        owner.is_none_or(|owner| self.0.get_or_insert_with(|| owner.to_owned()) == owner)
    }
}
