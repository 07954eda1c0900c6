//! Vectors that are indexed by a dense id.

use crate::scheduler::message::Ticket;

/// Stores `value` at `ticket`, growing the table if it must.
#[inline(always)]
pub fn put<T: Default>(table: &mut Vec<T>, ticket: Ticket, value: T) {
    if let Some(entry) = table.get_mut(ticket as usize) {
        *entry = value;
    } else {
        grow(table, ticket, value);
    }
}

#[inline(never)]
pub fn grow<T: Default>(table: &mut Vec<T>, ticket: Ticket, value: T) {
    table.resize_with(ticket as usize, T::default);
    table.push(value);
}
