// Many instances of generic code, for the compiler to check and optimise.
use std::collections::{BTreeMap, HashMap};

fn tally<const N: usize>() -> String {
    let mut counts = HashMap::new();
    for word in std::env::args() {
        counts.entry([word.len(); N]).or_insert_with(Vec::new).push(word);
    }
    format!("{:?}", counts.into_iter().collect::<BTreeMap<_, _>>())
}

fn main() {
    println!("{:?}", [tally::<1>(), tally::<2>(), tally::<3>(), tally::<4>()]);
}
