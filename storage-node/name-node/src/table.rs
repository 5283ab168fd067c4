//! A map from IDs to millions of values, which can be cloned in a moment.
//!
//! IDs are given out in order, so the values are kept in pages of neighbouring IDs. A value then needs
//! neither its ID nor a place in a hash table. Clones share each page until one of them writes to it.

use std::ops::{Index, IndexMut};
use std::sync::Arc;

use rustc_hash::FxHashMap;

const IDS_PER_PAGE: u64 = u128::BITS as u64;

#[derive(Clone)]
pub struct Table<T> {
    /// No client chooses an ID, so the hash need not resist collisions. No page is empty.
    pages: FxHashMap<u64, Arc<Page<T>>>,
    size: usize,
}

#[derive(Clone)]
struct Page<T> {
    /// A bit for each ID that has a value.
    present: u128,
    /// In the order of their IDs.
    values: Vec<T>,
}

fn bit(id: u64) -> u128 {
    1 << (id % IDS_PER_PAGE)
}

impl<T> Page<T> {
    /// Where the value is, or else would be.
    fn search(&self, id: u64) -> Result<usize, usize> {
        let at = (self.present & (bit(id) - 1)).count_ones() as usize;
        if self.present & bit(id) == 0 { Err(at) } else { Ok(at) }
    }
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self { pages: FxHashMap::default(), size: 0 }
    }
}

impl<T: Clone> Table<T> {
    pub fn size(&self) -> usize {
        self.size
    }

    pub fn get(&self, id: u64) -> Option<&T> {
        let page = self.pages.get(&(id / IDS_PER_PAGE))?;
        page.values.get(page.search(id).ok()?)
    }

    /// Returns the value that was there.
    pub fn insert(&mut self, id: u64, value: T) -> Option<T> {
        let empty = || Arc::new(Page { present: 0, values: Vec::with_capacity(1) });
        let page = Arc::make_mut(self.pages.entry(id / IDS_PER_PAGE).or_insert_with(empty));
        match page.search(id) {
            Ok(at) => Some(std::mem::replace(&mut page.values[at], value)),
            Err(at) => {
                if page.values.len() == page.values.capacity() {
                    let left = IDS_PER_PAGE as usize - page.values.len();
                    page.values.reserve_exact(page.values.len().min(left));
                }
                page.values.insert(at, value);
                page.present |= bit(id);
                self.size += 1;
                None
            }
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<T> {
        let page = self.pages.get_mut(&(id / IDS_PER_PAGE))?;
        let (at, page) = (page.search(id).ok()?, Arc::make_mut(page));
        let value = page.values.remove(at);
        page.present &= !bit(id);
        self.size -= 1;
        if page.values.is_empty() {
            self.pages.remove(&(id / IDS_PER_PAGE));
        } else if 2 * page.values.len() <= page.values.capacity() {
            page.values.shrink_to_fit();
        }
        Some(value)
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.pages.iter().flat_map(|(number, page)| {
            let ids = (0..IDS_PER_PAGE).map(move |at| number * IDS_PER_PAGE + at);
            ids.filter(|id| page.present & bit(*id) != 0).zip(&page.values)
        })
    }

    /// The values that are `wanted`. A page that has none stays shared.
    pub fn filter_mut(
        &mut self,
        wanted: impl Fn(&T) -> bool + Copy,
    ) -> impl Iterator<Item = &mut T> {
        let pages = self.pages.values_mut().filter(move |page| page.values.iter().any(wanted));
        pages.flat_map(|page| &mut Arc::make_mut(page).values).filter(move |value| wanted(value))
    }
}

impl<T: Clone> Index<u64> for Table<T> {
    type Output = T;

    fn index(&self, id: u64) -> &T {
        self.get(id).expect("a known ID")
    }
}

impl<T: Clone> IndexMut<u64> for Table<T> {
    fn index_mut(&mut self, id: u64) -> &mut T {
        let page = Arc::make_mut(self.pages.get_mut(&(id / IDS_PER_PAGE)).expect("a known ID"));
        let at = page.search(id).expect("a known ID");
        &mut page.values[at]
    }
}

#[test]
fn it_behaves_as_any_map_does_and_so_do_its_clones() {
    use std::collections::BTreeMap;

    let (mut table, mut model) = (Table::default(), BTreeMap::new());
    let (mut rng, mut clones) = (fastrand::Rng::with_seed(1), Vec::new());
    for value in 0..20_000 {
        let id = rng.u64(..500).wrapping_sub(250);
        match rng.u8(..100) {
            0 => clones.push((table.clone(), model.clone())),
            1 => {
                table.filter_mut(|it| it % 50 == 0).for_each(|it| *it += 1);
                model.values_mut().filter(|it| **it % 50 == 0).for_each(|it| *it += 1);
            }
            2..10 if model.contains_key(&id) => table[id] = *model.entry(id).insert_entry(0).get(),
            2..55 => assert_eq!(table.insert(id, value), model.insert(id, value)),
            _ => assert_eq!(table.remove(id), model.remove(&id)),
        }
    }
    for (table, model) in clones.into_iter().chain([(table, model)]) {
        assert_eq!(table.size(), model.len());
        assert_eq!(BTreeMap::from_iter(table.iter().map(|(id, value)| (id, *value))), model);
        assert!(model.iter().all(|(id, value)| table[*id] == *value));
    }
}
