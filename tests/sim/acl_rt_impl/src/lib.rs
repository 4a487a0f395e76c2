//! libacl_rt_impl: the `…Impl` function behind each thunk of libascendcl. It is empty in the older
//! layering.

use abi::acl_impl as acl_calls;

mod forwarded;
