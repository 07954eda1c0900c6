//! What the open handles of a hub declare. The newest declaration applies, and gives way when its last handle closes.

use std::collections::BTreeSet;

use super::Limits;
use super::handles::HandleId;

struct Group {
    limits: Limits,
    handles: BTreeSet<HandleId>,
    /// Those that have not been told that another declaration is in force.
    unwarned: BTreeSet<HandleId>,
}

/// The group with the newest handle is last.
#[derive(Default)]
pub struct Declarations(Vec<Group>);

impl Declarations {
    pub fn add(&mut self, handle: HandleId, limits: Limits) {
        let known = self.0.iter().position(|group| group.limits == limits).map(|place| self.0.remove(place));
        let mut group = known.unwrap_or(Group { limits, handles: BTreeSet::new(), unwarned: BTreeSet::new() });
        group.handles.insert(handle);
        group.unwarned.insert(handle);
        self.0.push(group);
    }

    /// Returns the declaration that applies now, if that is another.
    pub fn remove(&mut self, handle: HandleId) -> Option<Limits> {
        let place = self.0.iter_mut().position(|group| group.handles.remove(&handle))?;
        self.0[place].unwarned.remove(&handle);
        self.0[place].handles.is_empty().then(|| self.0.remove(place))?;
        self.0.last().filter(|_| place == self.0.len()).map(|group| group.limits.clone())
    }

    /// The handles whose declaration is not the one in force. Each is returned once.
    pub fn take_overruled(&mut self, in_force: Option<&Limits>) -> impl Iterator<Item = HandleId> {
        let overruled = self.0.iter_mut().filter(move |group| Some(&group.limits) != in_force);
        overruled.flat_map(|group| std::mem::take(&mut group.unwarned))
    }
}
