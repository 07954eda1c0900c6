//! How long the key table keeps a key.

use crate::scheduler::keys::Keys;
use crate::scheduler::protocol::{KeyId, KeySettings, Millis, NEVER};

fn sweep(keys: &mut Keys, now: Millis) -> Vec<KeyId> {
    std::iter::from_fn(|| keys.sweep(now, |_, used_at| used_at)).collect()
}

#[test]
fn a_key_is_forgotten_with_its_last_task() {
    let mut keys = Keys::new(None);
    keys.mention(1, None, 0.0);
    (0..2).for_each(|_| keys.add_task(1));
    keys.remove_task(1, 1.0);
    assert_eq!(sweep(&mut keys, 1.0), Vec::<u32>::new());
    keys.remove_task(1, 2.0);
    assert_eq!(sweep(&mut keys, 2.0), [1]);
    assert_eq!((keys.is_empty(), keys.next_expiry()), (true, NEVER));
}

#[test]
fn idle_keys_are_kept_while_they_cool_down_and_then_forgotten_together() {
    let mut keys = Keys::new(None);
    for (key, until) in [(1, 10.0), (2, 240.0)] {
        keys.mention(key, None, 0.0);
        keys.cool_down(key, until);
        assert_eq!(sweep(&mut keys, 0.0), Vec::<u32>::new());
    }
    assert_eq!((keys.count_cooling(10.0), keys.next_expiry()), (1, 250.0));
    assert_eq!(sweep(&mut keys, 250.0), [1, 2]);
}

#[test]
fn an_idle_key_that_gets_a_task_outlives_its_expiry() {
    let mut keys = Keys::new(None);
    keys.mention(1, None, 0.0);
    keys.cool_down(1, 10.0);
    assert_eq!(sweep(&mut keys, 0.0), Vec::<u32>::new());
    keys.mention(1, None, 5.0);
    keys.add_task(1);
    assert_eq!((sweep(&mut keys, 1000.0), keys.is_empty()), (vec![], false));
}

#[test]
fn a_key_keeps_its_own_settings_until_its_id_goes_to_another() {
    let with_limit = |concurrency| KeySettings { concurrency, ..KeySettings::UNLIMITED };
    let limit = |keys: &Keys| keys.get(1).map(|key| key.limits.slots.limit);
    let mut keys = Keys::new(Some(with_limit(2)));
    keys.mention(1, Some(&with_limit(7)), 0.0);
    keys.mention(1, None, 0.0);
    assert_eq!(limit(&keys), Some(7));
    assert_eq!(sweep(&mut keys, 0.0), [1]);
    keys.mention(1, None, 0.0);
    assert_eq!(limit(&keys), Some(2));
}
