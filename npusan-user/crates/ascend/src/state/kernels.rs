//! The names of compiled kernels, and the argument blocks that a program builds for them piece by
//! piece, with `aclrtKernelArgsAppend`.

use npusan_activity::limit::Overflows;
use npusan_activity::{NameId, limit};

use super::HandleMap;

limit!(APPENDED_WORDS = "appended kernel arguments": 512, "words appended to one argument block",
    Hides("Pointers among the further ones are not seen"));

/// By the handle of a stub, a function or a binary.
#[derive(Default)]
pub struct KernelNames(HandleMap<u64, NameId>);

impl KernelNames {
    pub fn get(&self, handle: u64) -> Option<NameId> {
        self.0.get(&handle).copied()
    }

    pub fn set(&mut self, handle: u64, name: NameId) {
        self.0.insert(handle, name);
    }

    pub fn take_forgotten(&mut self) -> usize {
        self.0.take_forgotten()
    }
}

/// By `aclrtArgsHandle`, each word with the handle of the parameter that it is in.
#[derive(Default)]
pub struct KernelArguments(HandleMap<u64, Vec<(u64, u64)>>);

impl KernelArguments {
    pub fn init(&mut self, block: u64) {
        self.0.insert(block, Vec::new());
    }

    pub fn append(
        &mut self,
        block: u64,
        parameter: u64,
        words: Vec<u64>,
        overflows: &mut Overflows,
    ) {
        let Some(appended) = self.0.get_mut(&block) else { return };
        for word in words {
            if overflows.admit(&APPENDED_WORDS, appended.len()) {
                appended.push((parameter, word));
            }
        }
    }

    pub fn update(&mut self, block: u64, parameter: u64, words: Vec<u64>) {
        let (appended, mut words) =
            (self.0.get_mut(&block).into_iter().flatten(), words.into_iter());
        for (_, word) in appended.filter(|(own, _)| *own == parameter) {
            *word = words.next().unwrap_or(0);
        }
    }

    pub fn words(&self, block: u64) -> Option<Vec<u64>> {
        Some(self.0.get(&block)?.iter().map(|(_, word)| *word).collect())
    }
}
