//! Weak references to the live threads or sockets, for the reporter to iterate over.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

pub struct WeakList<T>(Mutex<Vec<Weak<T>>>);

impl<T> WeakList<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(Vec::new()))
    }

    pub fn insert(&self, member: T) -> Arc<T> {
        let member = Arc::new(member);
        let mut members = self.0.lock();
        if members.len() == members.capacity() {
            members.retain(|member| member.strong_count() > 0);
            let live = members.len();
            members.reserve(live);
        }
        members.push(Arc::downgrade(&member));
        member
    }

    pub fn members(&self) -> Vec<Arc<T>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}
