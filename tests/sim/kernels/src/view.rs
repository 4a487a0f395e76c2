//! A strided tensor in memory, and ways to walk it.

use abi::number::{Dtype, Number};
use abi::value::Value;

#[derive(Clone, Copy)]
pub struct Dim {
    pub size: usize,
    /// In bytes.
    pub step: isize,
}

#[derive(Clone)]
pub struct View {
    /// The address of the first element.
    pub start: usize,
    pub dtype: Dtype,
    pub dims: Vec<Dim>,
}

impl View {
    pub fn of(value: &Value) -> Option<Self> {
        let Value::Tensor(tensor) = value else { return None };
        let width = tensor.dtype.width() as isize;
        let dims = tensor.shape.iter().zip(&tensor.strides);
        let dims =
            dims.map(|(&size, &step)| Dim { size: size as usize, step: step as isize * width });
        let start = tensor.data.wrapping_add_signed(tensor.offset as isize * width);
        Some(Self { start, dtype: tensor.dtype, dims: dims.collect() })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.dims.iter().map(|dim| dim.size).collect()
    }

    pub fn count(&self) -> usize {
        self.dims.iter().map(|dim| dim.size).product()
    }

    /// Resolves a dimension that may count from the end. A scalar counts as having one.
    pub fn axis(&self, dim: i64) -> usize {
        dim.rem_euclid(self.dims.len().max(1) as i64) as usize
    }

    /// This view repeated to `shape`.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let mut mine = self.dims.iter().rev();
        let dims = shape.iter().rev().map(|&size| match mine.next() {
            Some(dim) if dim.size == size => Some(*dim),
            Some(dim) if dim.size != 1 => None,
            _ => Some(Dim { size, step: 0 }),
        });
        let mut dims: Vec<Dim> = dims.collect::<Option<_>>()?;
        dims.reverse();
        mine.all(|dim| dim.size == 1).then_some(Self { dims, ..*self })
    }

    pub fn narrow(&self, axis: usize, from: usize, size: usize) -> Option<Self> {
        let mut view = self.clone();
        let dim = view.dims.get_mut(axis).filter(|dim| from + size <= dim.size)?;
        view.start = view.start.wrapping_add_signed(from as isize * dim.step);
        dim.size = size;
        Some(view)
    }

    /// This view with `axes` moved to the end, and how many elements they span.
    pub fn with_last(&self, axes: &[usize]) -> (Self, usize) {
        let numbered = self.dims.iter().copied().enumerate();
        let (moved, kept): (Vec<_>, Vec<_>) = numbered.partition(|(at, _)| axes.contains(at));
        let span = moved.iter().map(|(_, dim)| dim.size).product();
        let dims = kept.into_iter().chain(moved).map(|(_, dim)| dim).collect();
        (Self { dims, ..*self }, span)
    }

    /// Every element's address, with the last dimension moving fastest.
    pub fn addresses(&self) -> Addresses {
        let dims =
            self.dims.iter().rev().filter(|dim| dim.size != 1).map(|&dim| (dim, 0)).collect();
        Addresses { next: self.start, left: self.count(), dims }
    }

    pub fn read(&self) -> Vec<Number> {
        self.addresses().map(|at| self.dtype.load(at)).collect()
    }

    pub fn reals(&self) -> Vec<f64> {
        self.addresses().map(|at| self.dtype.load(at).real()).collect()
    }

    pub fn write(&self, values: impl IntoIterator<Item = Number>) {
        self.addresses().zip(values).for_each(|(at, value)| self.dtype.store(at, value));
    }

    pub fn write_reals(&self, values: impl IntoIterator<Item = f64>) {
        self.write(values.into_iter().map(Number::Real));
    }
}

pub struct Addresses {
    next: usize,
    left: usize,
    /// Innermost first, each with its present index.
    dims: Vec<(Dim, usize)>,
}

impl Iterator for Addresses {
    type Item = usize;

    #[inline]
    fn next(&mut self) -> Option<usize> {
        self.left = self.left.checked_sub(1)?;
        let address = self.next;
        for (dim, index) in &mut self.dims {
            *index += 1;
            self.next = self.next.wrapping_add_signed(dim.step);
            if *index < dim.size {
                break;
            }
            *index = 0;
            self.next = self.next.wrapping_add_signed(-dim.step * dim.size as isize);
        }
        Some(address)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}
