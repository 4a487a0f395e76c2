//! The arguments of aclnn operators: tensors, scalars, arrays and lists.

use std::sync::Mutex;

use abi::export;
use abi::ffi::{In, Out};
use abi::handles::{Handles, lock};
use abi::number::{Dtype, Number};
use abi::status::{ACLNN_INVALID_PARAM, Outcome};
use abi::value::{Tensor, Value, dense_strides};

enum Object {
    Value(Value),
    /// It owns its members.
    List(Vec<usize>),
}

static OBJECTS: Mutex<Handles<Object>> = Mutex::new(Handles::EMPTY);

#[unsafe(no_mangle)]
pub fn sim_resolve(handle: usize) -> Option<Value> {
    let members = match lock(&OBJECTS).get(handle).ok()? {
        Object::Value(Value::Tensor(tensor)) => {
            return Some(Value::Tensor(Tensor { handle, ..tensor.clone() }));
        }
        Object::Value(value) => return Some(value.clone()),
        Object::List(members) => members.clone(),
    };
    let members = members.into_iter().map(|member| sim_resolve(member).unwrap_or(Value::Absent));
    Some(Value::List(members.collect()))
}

pub fn with_tensor<T>(handle: usize, visit: impl FnOnce(&mut Tensor) -> T) -> Outcome<T> {
    match lock(&OBJECTS).get(handle) {
        Ok(Object::Value(Value::Tensor(tensor))) => Ok(visit(tensor)),
        _ => Err(ACLNN_INVALID_PARAM),
    }
}

pub fn member(list: usize, index: usize) -> Outcome<usize> {
    match lock(&OBJECTS).get(list) {
        Ok(Object::List(members)) => members.get(index).copied().ok_or(ACLNN_INVALID_PARAM),
        _ => Err(ACLNN_INVALID_PARAM),
    }
}

fn add(value: Value) -> usize {
    lock(&OBJECTS).add(Object::Value(value))
}

fn add_array<T: Copy>(values: In<T>, count: usize, number: impl Fn(T) -> Number) -> usize {
    add(Value::List(values.array(count).iter().map(|&it| Value::Number(number(it))).collect()))
}

fn add_list(members: In<usize>, count: usize) -> usize {
    lock(&OBJECTS).add(Object::List(members.array(count).to_vec()))
}

fn destroy(handle: usize) {
    let object = lock(&OBJECTS).remove(handle);
    if let Ok(Object::List(members)) = object {
        members.into_iter().for_each(destroy);
    }
}

export!(
    fn aclCreateTensor(
        shape: In<i64>,
        rank: usize,
        dtype: Dtype,
        strides: In<i64>,
        offset: i64,
        _format: i32,
        _storage_shape: usize,
        _storage_rank: usize,
        data: usize,
    ) -> usize {
        let shape = shape.array(rank).to_vec();
        let strides = match strides.array(shape.len()) {
            [] => dense_strides(&shape),
            given => given.to_vec(),
        };
        add(Value::Tensor(Tensor { handle: 0, data, dtype, offset, shape, strides }))
    }

    fn aclCreateScalar(value: usize, dtype: Dtype) -> usize {
        if value == 0 { 0 } else { add(Value::Number(dtype.load(value))) }
    }

    fn aclCreateIntArray(values: In<i64>, count: usize) -> usize {
        add_array(values, count, Number::Int)
    }

    fn aclCreateFloatArray(values: In<f32>, count: usize) -> usize {
        add_array(values, count, |value| Number::Real(value.into()))
    }

    fn aclCreateBoolArray(values: In<u8>, count: usize) -> usize {
        add_array(values, count, |value| (value != 0).into())
    }

    fn aclCreateTensorList(members: In<usize>, count: usize) -> usize {
        add_list(members, count)
    }

    fn aclCreateScalarList(members: In<usize>, count: usize) -> usize {
        add_list(members, count)
    }

    /// The caller frees the sizes with `delete[]`, which ends in the same `free` as Rust's does.
    fn aclGetViewShape(tensor: usize, sizes: Out<usize>, rank: Out<usize>) -> Outcome {
        let mut shape = with_tensor(tensor, |tensor| tensor.shape.clone())?;
        rank.set(shape.len())?;
        shape.push(0);
        sizes.set(shape.leak().as_ptr() as usize)
    }

    fn aclGetRawTensorAddr(tensor: usize, address: Out<usize>) -> Outcome {
        address.set(with_tensor(tensor, |tensor| tensor.data)?)
    }

    fn aclSetRawTensorAddr(tensor: usize, address: usize) -> Outcome {
        with_tensor(tensor, |tensor| tensor.data = address)
    }
);

macro_rules! destructors {
    ($($name:ident)*) => {export!($(
        fn $name(handle: usize) -> Outcome {
            destroy(handle);
            Ok(())
        }
    )*);};
}
destructors! {
    aclDestroyTensor aclDestroyScalar aclDestroyIntArray aclDestroyFloatArray aclDestroyBoolArray
    aclDestroyTensorList aclDestroyScalarList
}
