//! Topic patterns, as a tree of words. All patterns advance together, so no number of `#` makes a match slow.

use slab::Slab;

use super::Destination;
use super::multiset::Multiset;
use crate::ids::Map;
use crate::message::is_same_name;

const ROOT: usize = 0;
const NODES_PER_STEP: u64 = 4;

pub(super) struct Topics {
    nodes: Slab<Node>,
}

/// There is one for each word of a pattern that no other shares, so it is kept small.
#[derive(Default)]
struct Node {
    words: Words,
    /// After `*`.
    one: Option<u32>,
    /// After `#`.
    any: Option<u32>,
    /// Reached by `#`, so it can take more words and stay where it is.
    repeats: bool,
    destinations: Option<Box<Multiset<Destination>>>,
}

/// A node's children after plain words.
#[derive(Default)]
enum Words {
    #[default]
    None,
    One(Box<[u8]>, u32),
    Many(Box<Map<Box<[u8]>, u32>>),
}

impl Words {
    #[inline]
    fn get(&self, word: &[u8]) -> Option<usize> {
        match self {
            Self::None => None,
            Self::One(own, child) => is_same_name(own, word).then_some(*child as usize),
            Self::Many(children) => children.get(word).map(|child| *child as usize),
        }
    }

    /// For a word that it does not have.
    fn insert(&mut self, word: &[u8], child: u32) {
        *self = match std::mem::take(self) {
            Self::None => Self::One(word.into(), child),
            Self::One(first, its_child) => {
                Self::Many(Box::new(Map::from_iter([(first, its_child), (word.into(), child)])))
            }
            Self::Many(mut children) => {
                children.insert(word.into(), child);
                Self::Many(children)
            }
        };
    }

    /// For a word that it has.
    fn remove(&mut self, word: &[u8]) {
        match self {
            Self::Many(children) if children.len() > 1 => _ = children.remove(word),
            _ => *self = Self::None,
        }
    }
}

impl Node {
    fn one(&self) -> Option<usize> {
        self.one.map(|child| child as usize)
    }

    fn any(&self) -> Option<usize> {
        self.any.map(|child| child as usize)
    }

    fn child(&self, word: &[u8]) -> Option<usize> {
        match word {
            b"*" => self.one(),
            b"#" => self.any(),
            _ => self.words.get(word),
        }
    }

    fn set_child(&mut self, word: &[u8], child: Option<u32>) {
        match (word, child) {
            (b"*", _) => self.one = child,
            (b"#", _) => self.any = child,
            (_, Some(child)) => self.words.insert(word, child),
            (_, None) => self.words.remove(word),
        }
    }

    fn is_useless(&self) -> bool {
        self.destinations.is_none() && matches!(self.words, Words::None) && self.one.is_none() && self.any.is_none()
    }
}

/// The empty key has no words, not one empty word.
fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|byte| *byte == b'.').filter(move |_| !key.is_empty())
}

impl Topics {
    pub(super) fn new() -> Self {
        Self { nodes: Slab::from_iter([(ROOT, Node::default())]) }
    }

    pub(super) fn add(&mut self, pattern: &[u8], destination: Destination) {
        let end = words(pattern).fold(ROOT, |node, word| {
            self.nodes[node].child(word).unwrap_or_else(|| {
                let child = self.nodes.insert(Node { repeats: word == b"#", ..Node::default() });
                self.nodes[node].set_child(word, Some(child as u32));
                child
            })
        });
        self.nodes[end].destinations.get_or_insert_default().insert(destination);
    }

    pub(super) fn remove(&mut self, pattern: &[u8], destination: Destination) {
        let (mut node, mut path) = (ROOT, Vec::new());
        for word in words(pattern) {
            let Some(child) = self.nodes[node].child(word) else { return };
            path.push((node, word));
            node = child;
        }
        self.nodes[node].destinations.take_if(|destinations| {
            destinations.remove(destination);
            destinations.is_empty()
        });
        while let Some((parent, word)) = path.pop().filter(|_| self.nodes[node].is_useless()) {
            self.nodes.remove(node);
            self.nodes[parent].set_child(word, None);
            node = parent;
        }
        if self.nodes.len() == 1 {
            self.nodes.shrink_to_fit();
        }
    }

    /// Returns the steps that it has taken, and gives up beyond `most_steps`. `scratch` only saves allocations.
    pub(super) fn matches(
        &self,
        key: &[u8],
        most_steps: u64,
        scratch: &mut [Vec<usize>; 2],
        found: &mut Vec<Destination>,
    ) -> u64 {
        let [current, next] = scratch;
        let mut visited = 0;
        current.clear();
        self.enter(ROOT, current);
        for word in words(key) {
            next.clear();
            for &index in current.iter() {
                let node = &self.nodes[index];
                let steps = [node.words.get(word), node.one(), node.repeats.then_some(index)];
                for step in steps.into_iter().flatten() {
                    self.enter(step, next);
                }
            }
            visited += next.len() as u64;
            if visited / NODES_PER_STEP > most_steps {
                return visited / NODES_PER_STEP;
            }
            next.sort_unstable();
            next.dedup();
            std::mem::swap(current, next);
        }
        for destinations in current.iter().filter_map(|index| self.nodes[*index].destinations.as_ref()) {
            destinations.append_to(found);
        }
        visited / NODES_PER_STEP
    }

    /// A `#` also matches no word at all.
    fn enter(&self, node: usize, reached: &mut Vec<usize>) {
        reached.extend(std::iter::successors(Some(node), |&node| self.nodes[node].any()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::QueueId;

    fn plainly_matches(pattern: &[&str], key: &[&str]) -> bool {
        match (pattern, key) {
            ([], _) => key.is_empty(),
            (["#", rest @ ..], _) => (0..=key.len()).any(|taken| plainly_matches(rest, &key[taken..])),
            ([word, rest @ ..], [first, others @ ..]) => {
                (*word == "*" || word == first) && plainly_matches(rest, others)
            }
            _ => false,
        }
    }

    #[test]
    fn agrees_with_the_plain_definition_and_frees_its_nodes() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut draw = |words: &[&'static str]| -> Vec<_> {
            (0..random.usize(0..5)).map(|_| words[random.usize(..words.len())]).collect()
        };
        let patterns: Vec<_> = (0..200).map(|_| draw(&["a", "b", "*", "#"])).collect();
        let queue = |index: usize| Destination::Queue(QueueId(index as u64));
        let mut topics = Topics::new();
        patterns.iter().enumerate().for_each(|(index, pattern)| topics.add(pattern.join(".").as_bytes(), queue(index)));

        for key in (0..200).map(|_| draw(&["a", "b", "c", "#"])) {
            let mut found = Vec::new();
            topics.matches(key.join(".").as_bytes(), u64::MAX, &mut Default::default(), &mut found);
            found.sort();
            let expected = (0..patterns.len()).filter(|index| plainly_matches(&patterns[*index], &key)).map(queue);
            assert_eq!(found, expected.collect::<Vec<_>>(), "{key:?}");
        }

        patterns
            .iter()
            .enumerate()
            .for_each(|(index, pattern)| topics.remove(pattern.join(".").as_bytes(), queue(index)));
        assert_eq!(topics.nodes.len(), 1);
    }

    #[test]
    fn many_hashes_do_not_make_a_miss_explode() {
        let mut topics = Topics::new();
        topics.add(format!("{}z", "#.a.".repeat(60)).as_bytes(), Destination::Queue(QueueId(1)));
        let mut found = Vec::new();
        topics.matches(format!("{}b", "a.".repeat(126)).as_bytes(), u64::MAX, &mut Default::default(), &mut found);
        assert_eq!(found, []);
    }
}
