// SPDX-License-Identifier: GPL-2.0

//! The error numbers of networking, which older series do not name.

pub use kernel::error::*;

/// The kernel crate keeps its own constant constructor private.
const fn named(errno: u32) -> Error {
    assert!(errno > 0 && errno <= kernel::bindings::MAX_ERRNO);
    // SAFETY: An `Error` is nothing but a negated errno in that range.
    unsafe { core::mem::transmute(-(errno as i32)) }
}

macro_rules! add_codes {
    ($($name:ident)*) => {
        /// Every error number.
        pub mod code {
            pub use kernel::error::code::*;

            $(
                #[doc = stringify!($name)]
                pub const $name: super::Error = super::named(kernel::bindings::$name);
            )*
        }

        pub(crate) mod prelude {
            pub use super::code::{$($name),*};
            pub use kernel::prelude::*;
        }
    };
}

add_codes! {
    EADDRINUSE EADDRNOTAVAIL EAFNOSUPPORT EALREADY ECONNABORTED ECONNREFUSED ECONNRESET EDQUOT
    EHOSTUNREACH EINPROGRESS EISCONN EMSGSIZE ENAMETOOLONG ENETDOWN ENETUNREACH ENOBUFS ENOKEY
    ENOPROTOOPT ENOTCONN ENOTSOCK EOPNOTSUPP EPROTO EPROTOTYPE ESTALE
}
