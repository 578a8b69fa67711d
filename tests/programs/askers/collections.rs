// Each function asks for memory through another part of the standard library.
use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;

#[inline(never)]
fn by_vec(count: usize) {
    let mut numbers = Vec::new();
    for i in 0..count * 20 {
        numbers.push(i);
    }
    black_box(numbers.clone());
    black_box(vec![0u8; count]);
}

#[inline(never)]
fn by_collect(count: usize) {
    black_box((0..count * 20).filter(|i| i % 3 > 0).collect::<Vec<_>>());
}

#[inline(never)]
fn by_string(count: usize) {
    for i in 0..count {
        black_box(format!("{i:100}").to_uppercase() + &i.to_string());
    }
}

#[inline(never)]
fn by_maps(count: usize) {
    let (mut table, mut tree) = (HashMap::new(), BTreeMap::new());
    for i in 0..count {
        table.insert(i, Box::new([i; 10]));
        tree.insert(i, std::rc::Rc::new(i));
    }
    black_box((table, tree));
}

fn main() {
    let count = black_box(1000);
    by_vec(count);
    by_collect(count);
    by_string(count);
    by_maps(count);
}
