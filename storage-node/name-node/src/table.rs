//! A map from IDs to millions of values. The values lie end to end, and the hash table holds only
//! their 32-bit places, so its spare room and its growth cost a few bytes for each.

use std::hash::BuildHasher;
use std::ops::{Index, IndexMut};

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

/// So large that the allocator maps it apart, and later grows it without leaving copies behind.
/// Only the part in use is resident.
const FIRST_CAPACITY: usize = 1 << 20;
const NEIGHBOURS: u64 = 8;

pub struct Table<T> {
    entries: Vec<(u64, T)>,
    places: HashTable<u32>,
}

/// No client chooses an ID, so this need not resist collisions. Files that were made together tend
/// to be used together, so neighbouring IDs get neighbouring places, in the same cache line.
fn hash(id: u64) -> u64 {
    // The table takes a place from the low bits, and tells entries apart by the high ones.
    let (group, member) = (FxBuildHasher.hash_one(id / NEIGHBOURS), id % NEIGHBOURS);
    group ^ member ^ member.reverse_bits()
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { entries: Vec::with_capacity(FIRST_CAPACITY), places: HashTable::new() }
    }
}

impl<T> Table<T> {
    pub fn size(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        self.place(id).map(|place| &self.entries[place].1)
    }

    /// Returns the value that was there.
    pub fn insert(&mut self, id: u64, value: T) -> Option<T> {
        if let Some(place) = self.place(id) {
            return Some(std::mem::replace(&mut self.entries[place].1, value));
        }
        let place = u32::try_from(self.entries.len()).expect("the bound on objects");
        self.entries.push((id, value));
        self.places.insert_unique(hash(id), place, |place| hash(self.entries[*place as usize].0));
        None
    }

    /// The last entry fills the gap.
    pub fn remove(&mut self, id: u64) -> Option<T> {
        let is_it = |place: &u32| self.entries[*place as usize].0 == id;
        let (place, _) = self.places.find_entry(hash(id), is_it).ok()?.remove();
        let (_, value) = self.entries.swap_remove(place as usize);
        if let Some((moved, _)) = self.entries.get(place as usize) {
            let was_last = |old: &u32| *old as usize == self.entries.len();
            *self.places.find_mut(hash(*moved), was_last).expect("its place") = place;
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.entries.iter().map(|(id, value)| (*id, value))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().map(|(_, value)| value)
    }

    fn place(&self, id: u64) -> Option<usize> {
        let is_it = |place: &u32| self.entries[*place as usize].0 == id;
        self.places.find(hash(id), is_it).map(|place| *place as usize)
    }
}

impl<T> Index<u64> for Table<T> {
    type Output = T;

    fn index(&self, id: u64) -> &T {
        self.get(id).expect("a known ID")
    }
}

impl<T> IndexMut<u64> for Table<T> {
    fn index_mut(&mut self, id: u64) -> &mut T {
        let place = self.place(id).expect("a known ID");
        &mut self.entries[place].1
    }
}

#[test]
fn it_behaves_as_any_map_does() {
    let (mut table, mut model) = (Table::default(), std::collections::HashMap::new());
    let mut rng = fastrand::Rng::with_seed(1);
    for value in 0..20_000 {
        match (rng.u64(..500), rng.bool()) {
            (id, true) => assert_eq!(table.insert(id, value), model.insert(id, value)),
            (id, false) => assert_eq!(table.remove(id), model.remove(&id)),
        }
    }
    assert_eq!(table.size(), model.len());
    assert!(model.iter().all(|(id, value)| table[*id] == *value));
}
