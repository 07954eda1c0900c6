//! Batches: which of the items that have been read stand in the queue, and when to read another.
//!
//! A batch keeps its waiting items in sequences, one for each key, and sends them to the queue one at a time. So it takes one
//! place there, and other tasks start between its items. It sends another while the last is in nobody's way: when its key blocks
//! it, or when it has a reserved slot and only awaits a permit. What has been sent of a sequence is always its front, in
//! order, so the items of a key start in order.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Index, IndexMut};

use slab::Slab;

use super::limits::fits;
use super::list::{Links, List};
use super::policy::nesting::FamilyId;
use super::protocol::{BatchId, BatchSettings, KeyId, Millis, NO_KEY, Remaining, TaskId};
use super::queue::Rank;
use super::table::Table;
use super::task::{Load, Task, Tasks};
use super::timers::Timers;
use crate::stats::KindId;

/// A retry stands in a sequence of its own, which goes before those of the keys.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SequenceId {
    Retry(TaskId),
    Key(KeyId),
}

#[derive(Default)]
struct Sequence {
    items: List,
    /// The first item that is not in the queue.
    unsent: Option<TaskId>,
    /// How many of those in the queue block the items behind them.
    blocking: u32,
    /// Its entry in `Batch::sendable`.
    position: Option<(Rank, u64)>,
}

/// An item or a retry that waits.
#[derive(Clone, Copy)]
struct Item {
    batch: BatchId,
    sequence: SequenceId,
    is_sent: bool,
    /// The batch's slots that are set aside for it, along with the pool's.
    reserved: u64,
    /// It only awaits a permit, so it blocks nothing behind it.
    is_passed: bool,
}

pub struct Batch {
    pub settings: BatchSettings,
    pub rank: Rank,
    pub kind: KindId,
    pub max_wait: Millis,
    pub deadline: Millis,
    pub family: Option<FamilyId>,
    /// Until an item starts, the batch is admitted, evicted and timed out through this one.
    pub first: Option<TaskId>,
    has_started: bool,
    /// It has had its first item.
    is_admitted: bool,
    /// What its items take, if they are all alike. The caller keeps no record of those until they start.
    pub alike: Option<Load>,
    /// How many such items have yet to be made into tasks.
    copies: u32,
    remaining: Remaining,
    is_open: bool,
    /// The caller has been asked for an item, and has not brought one.
    is_reading: bool,
    /// Its tasks, waiting or started. A closed batch is kept until they have ended.
    tasks: List,
    /// The weight that has its slots, or has them reserved.
    used: u64,
    /// The items that count against `read_ahead`.
    ahead: u64,
    sequences: BTreeMap<SequenceId, Sequence>,
    /// The sequences that have an item to send, in round robin or by virtual time.
    sendable: BTreeMap<(Rank, u64), SequenceId>,
    /// The retry and the item that were sent last, while nothing but the pool holds them back.
    retry_front: Option<TaskId>,
    item_front: Option<TaskId>,
    changed_sequences: Vec<SequenceId>,
    is_changed: bool,
}

impl Batch {
    pub fn new(settings: BatchSettings, rank: Rank, kind: KindId, max_wait: Millis, deadline: Millis) -> Self {
        Self {
            settings,
            rank,
            kind,
            max_wait,
            deadline,
            family: None,
            first: None,
            has_started: false,
            is_admitted: false,
            alike: None,
            copies: 0,
            remaining: Remaining::Later,
            is_open: true,
            is_reading: true,
            tasks: List::default(),
            used: 0,
            ahead: 0,
            sequences: BTreeMap::new(),
            sendable: BTreeMap::new(),
            retry_front: None,
            item_front: None,
            changed_sequences: Vec::new(),
            is_changed: false,
        }
    }

    /// Whether the batch has asked for items, and those that it has had were of the same sort as these.
    pub fn expects(&self, count: u32, are_alike: bool, key: KeyId) -> bool {
        let is_same_key = self.tasks.is_empty() || self.alike.as_ref().is_none_or(|load| load.key == key);
        self.is_reading && (count == 0 || !self.is_admitted || (self.alike.is_some() == are_alike && is_same_key))
    }

    fn fits(&self, weight: u64) -> bool {
        fits(weight, self.used, self.settings.concurrency)
    }
}

/// What a batch has the scheduler do.
#[derive(Debug, PartialEq)]
pub enum Action {
    /// Put this item in the queue.
    Send(TaskId),
    /// Make a task of the next of its items that are alike.
    Copy(BatchId),
    /// Ask the caller for an item.
    Read(BatchId),
}

/// What `next_action` has to know of the pool.
pub trait Surroundings {
    /// The virtual time of the item's key, where keys share fairly.
    fn virtual_time(&self, item: &Task) -> Option<f64>;
    /// The item's place among the attempts that a cooldown has caught, if it is one.
    fn turn_of(&self, item: TaskId) -> Option<u64>;
    fn is_fair(&self) -> bool;
    fn concurrency(&self) -> u64;
    fn may_read(&self, batch: BatchId) -> bool;
}

#[derive(Default)]
pub struct Batches {
    batches: Slab<Batch>,
    open: usize,
    items: Table<Option<Item>>,
    links: Links,
    task_links: Links,
    serial: u64,
    changed: Vec<BatchId>,
    /// The batches whose next item is one microtask away. Were the queue not to wait for them, every slot that came free
    /// together with the one that they took would go to a lower priority.
    reading: BTreeSet<(Rank, BatchId)>,
    /// For each open batch: its `max_wait` until it starts, and its deadline.
    pub expiries: Timers,
}

impl Batches {
    pub fn open(&mut self, batch: Batch) -> BatchId {
        let deadline = batch.deadline;
        let id = self.batches.insert(batch) as BatchId;
        self.open += 1;
        self.expiries.set(id, deadline);
        id
    }

    /// Whether the batch is open, or still has tasks.
    pub fn contains(&self, id: BatchId) -> bool {
        self.batches.contains(id as usize)
    }

    pub fn is_open(&self, id: BatchId) -> bool {
        self.batches.get(id as usize).is_some_and(|batch| batch.is_open)
    }

    #[inline]
    pub fn any_open(&self) -> bool {
        self.open > 0
    }

    pub fn all_open(&self) -> Vec<BatchId> {
        self.batches.iter().filter(|(_, batch)| batch.is_open).map(|(id, _)| id as BatchId).collect()
    }

    /// No further item is to start. Those that wait are for the caller to remove.
    pub fn close(&mut self, id: BatchId) {
        self.stop_reading(id);
        (self[id].is_open, self[id].copies) = (false, 0);
        self.open -= 1;
        self.expiries.cancel(id);
        self.touch(id);
    }

    /// The caller has answered a read with `count` items, of which the scheduler makes the first into a task. Returns
    /// whether that is the batch's first.
    pub fn feed(&mut self, id: BatchId, count: u32, remaining: Remaining) -> bool {
        self.stop_reading(id);
        let batch = &mut self[id];
        (batch.is_reading, batch.remaining) = (count == 0, remaining);
        batch.copies += count.saturating_sub(1);
        count > 0 && !std::mem::replace(&mut batch.is_admitted, true)
    }

    /// An item has started. Returns the batch's first item, if that still waits and has thereby ceased to be evictable.
    pub fn note_start(&mut self, id: BatchId) -> Option<TaskId> {
        if std::mem::replace(&mut self[id].has_started, true) {
            return None;
        }
        self.expiries.set(id, self[id].deadline);
        self[id].first.take()
    }

    /// The highest rank whose next item is about to be read.
    #[inline]
    pub fn reading_rank(&self) -> Option<Rank> {
        if self.reading.is_empty() { None } else { self.reading.last().map(|(rank, _)| *rank) }
    }

    pub fn set_rank(&mut self, id: BatchId, rank: Rank) {
        let before = std::mem::replace(&mut self[id].rank, rank);
        if self.reading.remove(&(before, id)) {
            self.reading.insert((rank, id));
        }
    }

    /// The items that have not started, each key's in order.
    pub fn unstarted(&self, id: BatchId) -> impl Iterator<Item = TaskId> {
        self[id].sequences.range(SequenceId::Key(NO_KEY)..).flat_map(|(_, sequence)| self.links.iter(sequence.items))
    }

    /// Whether its source may have more, or any of its items has not started and has no reserved slot.
    pub fn has_items_left(&self, id: BatchId) -> bool {
        let lacks_slot = |item: TaskId| self.item(item).reserved == 0;
        self[id].remaining != Remaining::Nothing || self[id].copies > 0 || self.unstarted(id).any(lacks_slot)
    }

    /// All its tasks, waiting or started, oldest first.
    pub fn tasks_of(&self, id: BatchId) -> impl Iterator<Item = TaskId> {
        self.task_links.iter(self[id].tasks)
    }

    pub fn add_task(&mut self, id: BatchId, task: TaskId) {
        self.task_links.push(&mut self.batches[id as usize].tasks, task);
    }

    pub fn remove_task(&mut self, id: BatchId, task: TaskId) {
        self.task_links.remove(&mut self.batches[id as usize].tasks, task);
        self.touch(id);
    }

    /// An item has taken slots, or given them up.
    pub fn count_slots(&mut self, id: BatchId, weight: u64, has_slots: bool) {
        let batch = &mut self[id];
        batch.used = if has_slots { batch.used + weight } else { batch.used - weight };
        self.touch(id);
    }

    /// An item or its retry wants to start. Unless it `is_sent` to the queue already, it waits for a `Action::Send`.
    pub fn push(&mut self, id: TaskId, task: &Task, is_sent: bool) {
        let batch_id = task.batch.expect("it is an item");
        let batch = &mut self.batches[batch_id as usize];
        let sequence_id = match task.has_started {
            true => SequenceId::Retry(id),
            false => SequenceId::Key(if batch.settings.read_ahead > 1 { task.key } else { NO_KEY }),
        };
        let sequence = batch.sequences.entry(sequence_id).or_default();
        self.links.push(&mut sequence.items, id);
        if is_sent {
            sequence.blocking += 1;
        } else {
            sequence.unsent.get_or_insert(id);
        }
        batch.ahead += u64::from(!task.has_started);
        *self.items.entry(id) =
            Some(Item { batch: batch_id, sequence: sequence_id, is_sent, reserved: 0, is_passed: false });
        self.touch_sequence(id);
    }

    /// The item no longer waits, if it did.
    pub fn remove(&mut self, id: TaskId) {
        if self.items.get(id).is_none_or(Option::is_none) {
            return;
        }
        self.unsend(id);
        let Item { batch, sequence: sequence_id, .. } = self.items[id].take().expect("it waits");
        let batch = &mut self.batches[batch as usize];
        let sequence = batch.sequences.get_mut(&sequence_id).expect("it is in its sequence");
        if sequence.unsent == Some(id) {
            sequence.unsent = self.links.after(id);
        }
        self.links.remove(&mut sequence.items, id);
        batch.ahead -= u64::from(matches!(sequence_id, SequenceId::Key(_)));
        batch.first.take_if(|first| *first == id);
    }

    /// Whether the batch's own limit lets a waiting item start. A new item does not pass a heavier retry that lacks room,
    /// and nor does one that a cooldown has caught, since it may never have been called.
    #[inline]
    pub fn has_room_for(&self, id: TaskId, task: &Task) -> bool {
        let Item { batch, sequence, reserved, .. } = self.item(id);
        let batch = &self[batch];
        let is_retry = |sequence: &SequenceId| matches!(sequence, SequenceId::Retry(_));
        let retry_lacks_room = batch.retry_front.is_none() && batch.sendable.values().next().is_some_and(is_retry);
        reserved > 0 || (batch.fits(task.weight) && ((is_retry(&sequence) && !task.is_deferred) || !retry_lacks_room))
    }

    /// Takes an item back from the queue, with those that were sent behind it, and returns them. Outside the queue, they
    /// hold nobody back while their batch is at its own limit.
    pub fn withdraw(&mut self, id: TaskId) -> Vec<TaskId> {
        let behind = std::iter::successors(Some(id), |id| self.links.after(*id));
        let sent: Vec<_> = behind.take_while(|id| self.item(*id).is_sent).collect();
        sent.iter().for_each(|id| self.unsend(*id));
        self.sequence_mut(id).unsent = Some(id);
        sent
    }

    /// The first item in the sequence of this one, which may be itself.
    pub fn first_in_sequence(&self, id: TaskId) -> TaskId {
        let Item { batch, sequence, .. } = self.item(id);
        self[batch].sequences[&sequence].items.oldest().unwrap_or(id)
    }

    /// The item's key blocks it, so the batch looks past it.
    pub fn note_blocked(&mut self, id: TaskId) {
        let batch = self.item(id).batch;
        self[batch].retry_front.take_if(|front| *front == id);
        self[batch].item_front.take_if(|front| *front == id);
        self.touch(batch);
    }

    /// The item has this much reserved, or with 0, has nothing any more. With one item in the queue at a time, a batch
    /// would start one for each round trip to Redis.
    pub fn set_reserved(&mut self, id: TaskId, reserved: u64) {
        let before = self.item(id);
        if before.reserved == reserved {
            return;
        }
        let batch = &mut self[before.batch];
        // Until the batch has started, its first item can be evicted, and so might be overtaken.
        let is_secure = batch.has_started || batch.alike.is_some();
        // Children borrow key by key, so those of one sequence with different keys might overtake each other too.
        let mixes_children = batch.family.is_some() && batch.settings.has_own_keys && batch.settings.read_ahead == 1;
        let may_pass = matches!(before.sequence, SequenceId::Key(_)) && is_secure && !mixes_children;
        let is_passed = reserved > 0 && may_pass;
        batch.used = batch.used + reserved - before.reserved;
        batch.ahead = batch.ahead + u64::from(before.is_passed) - u64::from(is_passed);
        let sequence = self.sequence_mut(id);
        sequence.blocking = sequence.blocking + u32::from(before.is_passed) - u32::from(is_passed);
        self.items[id] = Some(Item { reserved, is_passed, ..before });
        if is_passed || matches!(before.sequence, SequenceId::Retry(_)) {
            self.note_blocked(id);
        }
        self.touch_sequence(id);
    }

    #[inline]
    pub fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub fn next_action(&mut self, tasks: &Tasks, pool: &impl Surroundings) -> Option<Action> {
        while let Some(&id) = self.changed.last() {
            self.order_sequences(id, tasks, pool);
            if let Some(step) = self.send(id, tasks, pool).or_else(|| self.read(id, pool)) {
                return Some(step);
            }
            self.changed.pop();
            self[id].is_changed = false;
            if !self[id].is_open && self[id].tasks.is_empty() {
                let batch = self.batches.remove(id as usize);
                debug_assert!(
                    batch.sequences.is_empty() && batch.used + batch.ahead == 0,
                    "a batch leaves nothing behind"
                );
            }
        }
        None
    }

    /// Puts each changed sequence that has an item to send in `Batch::sendable`, and drops those that are empty.
    fn order_sequences(&mut self, id: BatchId, tasks: &Tasks, pool: &impl Surroundings) {
        let batch = &mut self.batches[id as usize];
        for sequence_id in batch.changed_sequences.drain(..) {
            let Some(sequence) = batch.sequences.get_mut(&sequence_id) else { continue };
            match (sequence.unsent.filter(|_| sequence.blocking == 0), sequence.position) {
                (Some(item), None) => {
                    self.serial += 1;
                    let time = || Rank::of(pool.virtual_time(&tasks[item]).unwrap_or(0.0));
                    let position = match (sequence_id, pool.turn_of(item)) {
                        (_, Some(turn)) => (Rank::LOWEST, turn),
                        (SequenceId::Retry(_), None) => (Rank::LOWEST.just_above(), self.serial),
                        (SequenceId::Key(_), None) => (time(), self.serial),
                    };
                    batch.sendable.insert(*sequence.position.insert(position), sequence_id);
                }
                (None, Some(position)) => (sequence.position, _) = (None, batch.sendable.remove(&position)),
                _ => {}
            }
            if sequence.items.is_empty() {
                batch.sequences.remove(&sequence_id);
            }
        }
    }

    fn send(&mut self, id: BatchId, tasks: &Tasks, pool: &impl Surroundings) -> Option<Action> {
        let batch = &mut self.batches[id as usize];
        let sequence_id = *batch.sendable.first_key_value()?.1;
        let (item, is_item) = (batch.sequences[&sequence_id].unsent?, matches!(sequence_id, SequenceId::Key(_)));
        // To share fairly, the queue has to see every key. A batch that its own limit may stop chooses among them itself.
        let sends_all = is_item && pool.is_fair() && batch.settings.concurrency >= pool.concurrency();
        let fits = batch.fits(tasks[item].weight);
        let front = if is_item { &mut batch.item_front } else { &mut batch.retry_front };
        if !fits || (front.is_some() && !sends_all) {
            return None;
        }
        *front = Some(item);
        batch.sendable.pop_first();
        let sequence = batch.sequences.get_mut(&sequence_id)?;
        (sequence.unsent, sequence.blocking, sequence.position) = (self.links.after(item), 1, None);
        self.items[item].as_mut()?.is_sent = true;
        Some(Action::Send(item))
    }

    fn read(&mut self, id: BatchId, pool: &impl Surroundings) -> Option<Action> {
        let batch = &mut self.batches[id as usize];
        let has_item_at_hand = batch.item_front.is_some() || !batch.sendable.is_empty() && batch.ahead > 0;
        let wants_item = batch.ahead < batch.settings.read_ahead && (pool.is_fair() || !has_item_at_hand);
        if !batch.is_open || batch.is_reading || !wants_item || !pool.may_read(id) {
            return None;
        }
        if batch.copies > 0 {
            batch.copies -= 1;
            return Some(Action::Copy(id));
        }
        batch.is_reading = true;
        self.reading.extend((batch.remaining == Remaining::AtOnce).then_some((batch.rank, id)));
        Some(Action::Read(id))
    }

    fn stop_reading(&mut self, id: BatchId) {
        self.reading.remove(&(self[id].rank, id));
    }

    /// Undoes what sending the item has done, but for the sequence's `unsent`.
    fn unsend(&mut self, id: TaskId) {
        self.touch_sequence(id);
        if self.item(id).is_sent {
            self.set_reserved(id, 0);
            self.note_blocked(id);
            self.sequence_mut(id).blocking -= 1;
            self.items[id] = Some(Item { is_sent: false, ..self.item(id) });
        }
    }

    fn touch_sequence(&mut self, id: TaskId) {
        let Item { batch, sequence, .. } = self.item(id);
        self[batch].changed_sequences.push(sequence);
        self.touch(batch);
    }

    fn touch(&mut self, id: BatchId) {
        if !std::mem::replace(&mut self[id].is_changed, true) {
            self.changed.push(id);
        }
    }

    fn item(&self, id: TaskId) -> Item {
        self.items[id].expect("the item waits")
    }

    fn sequence_mut(&mut self, id: TaskId) -> &mut Sequence {
        let Item { batch, sequence, .. } = self.item(id);
        self[batch].sequences.get_mut(&sequence).expect("the item is in its sequence")
    }
}

impl Index<BatchId> for Batches {
    type Output = Batch;

    #[inline]
    fn index(&self, id: BatchId) -> &Batch {
        &self.batches[id as usize]
    }
}

impl IndexMut<BatchId> for Batches {
    #[inline]
    fn index_mut(&mut self, id: BatchId) -> &mut Batch {
        &mut self.batches[id as usize]
    }
}
