// SPDX-License-Identifier: MIT OR Apache-2.0

//! Methods and traits that the asynchronous types pass on to what they wrap.

/// Defines public methods that call their namesakes on the result of `self.$inner()`.
macro_rules! delegate {
    ($inner:ident: $(
        $(#[$doc:meta])*
        fn $name:ident(&self $(, $argument:ident: $type:ty)*) -> $result:ty;
    )*) => {$(
        $(#[$doc])*
        pub fn $name(&self $(, $argument: $type)*) -> $result {
            self.$inner().$name($($argument),*)
        }
    )*};
}

/// Implements `AsFd` and `AsRawFd` through a type's `get_ref`.
macro_rules! borrowed_fd {
    ($name:ty) => {
        impl AsFd for $name {
            fn as_fd(&self) -> BorrowedFd<'_> {
                self.get_ref().as_fd()
            }
        }

        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.get_ref().as_raw_fd()
            }
        }
    };
}

/// Implements `AsyncRead` or `AsyncWrite` through the `&Stream` that a type's `AsRef` gives.
macro_rules! forward_async {
    (AsyncRead for $name:ty) => {
        impl ::tokio::io::AsyncRead for $name {
            fn poll_read(
                self: std::pin::Pin<&mut Self>,
                cx: &mut Context<'_>,
                buffer: &mut ReadBuf<'_>,
            ) -> Poll<io::Result<()>> {
                (*self).as_ref().poll_receive(cx, buffer, 0).map_ok(drop)
            }
        }
    };
    (AsyncWrite for $name:ty) => {
        impl ::tokio::io::AsyncWrite for $name {
            fn poll_write(
                self: std::pin::Pin<&mut Self>,
                cx: &mut Context<'_>,
                bytes: &[u8],
            ) -> Poll<io::Result<usize>> {
                let stream = (*self).as_ref();
                stream.poll_send(cx, |mut stream| stream.write(bytes))
            }

            fn poll_write_vectored(
                self: std::pin::Pin<&mut Self>,
                cx: &mut Context<'_>,
                parts: &[IoSlice<'_>],
            ) -> Poll<io::Result<usize>> {
                let stream = (*self).as_ref();
                stream.poll_send(cx, |mut stream| stream.write_vectored(parts))
            }

            fn is_write_vectored(&self) -> bool {
                true
            }

            fn poll_flush(
                self: std::pin::Pin<&mut Self>,
                _: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                Poll::Ready(Ok(()))
            }

            fn poll_shutdown(
                self: std::pin::Pin<&mut Self>,
                _: &mut Context<'_>,
            ) -> Poll<io::Result<()>> {
                Poll::Ready((*self).as_ref().finish())
            }
        }
    };
}
