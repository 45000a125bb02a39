// SPDX-License-Identifier: GPL-2.0

//! The error numbers of networking, which older series do not name.

pub use kernel::error::*;

macro_rules! add_codes {
    ($($name:ident)*) => {
        /// Every error number.
        pub mod code {
            pub use kernel::error::code::*;

            $(
                #[doc = stringify!($name)]
                // SAFETY: An `Error` is nothing but a negated errno, and this is one.
                pub const $name: super::Error =
                    unsafe { core::mem::transmute(-(kernel::bindings::$name as i32)) };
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
