//! What `aclTensor` and `aclTensorList` handles stand for.

use smallvec::SmallVec;

use super::HandleMap;
use crate::operands::Tensor;

#[derive(Default)]
pub struct TensorHandles {
    /// Each with its storage's address.
    tensors: HandleMap<u64, (Tensor, u64)>,
    lists: HandleMap<u64, Vec<u64>>,
}

impl TensorHandles {
    pub fn insert(&mut self, handle: u64, tensor: Tensor, storage: u64) {
        self.tensors.insert(handle, (tensor, storage));
    }

    pub fn insert_list(&mut self, list: u64, members: Vec<u64>) {
        self.lists.insert(list, members);
    }

    /// The tensors behind a parameter, each with its handle.
    pub fn members(&self, handle: u64, is_list: bool) -> SmallVec<[(u64, Tensor); 1]> {
        let tensor = |handle| match self.tensors.get(&handle) {
            _ if handle == 0 => (handle, Tensor::Absent),
            Some((tensor, _)) => (handle, tensor.clone()),
            None => (handle, Tensor::Unreadable),
        };
        match self.lists.get(&handle) {
            _ if !is_list || handle == 0 => [tensor(handle)].into(),
            Some(members) => members.iter().copied().map(tensor).collect(),
            None => [(handle, Tensor::Unreadable)].into(),
        }
    }

    pub fn tensor(&self, handle: u64) -> Option<&Tensor> {
        self.tensors.get(&handle).map(|(tensor, _)| tensor)
    }

    pub fn member(&self, list: u64, index: u64) -> Option<u64> {
        self.lists.get(&list)?.get(usize::try_from(index).ok()?).copied()
    }

    /// Points a tensor at other storage, and gives what it now is.
    pub fn move_to(&mut self, handle: u64, storage: u64) -> Tensor {
        let Some((tensor, old)) = self.tensors.get_mut(&handle) else { return Tensor::Unreadable };
        if let Tensor::Device(region) = tensor {
            region.start = region.start.wrapping_sub(*old).wrapping_add(storage);
        }
        *old = storage;
        tensor.clone()
    }
}
