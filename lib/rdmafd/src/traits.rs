// SPDX-License-Identifier: MIT OR Apache-2.0

//! Standard traits that several types implement alike.

/// Implements `Read` and `Write` through the `&Stream` that a type's `AsRef` gives.
macro_rules! forward {
    (Read for $name:ty) => {
        impl std::io::Read for $name {
            #[inline]
            fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
                <&Stream>::read(&mut self.as_ref(), buffer)
            }

            fn read_vectored(&mut self, buffers: &mut [io::IoSliceMut<'_>]) -> io::Result<usize> {
                <&Stream>::read_vectored(&mut self.as_ref(), buffers)
            }
        }
    };
    (Write for $name:ty) => {
        impl std::io::Write for $name {
            #[inline]
            fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
                <&Stream>::write(&mut self.as_ref(), bytes)
            }

            fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
                <&Stream>::write_vectored(&mut self.as_ref(), parts)
            }

            fn flush(&mut self) -> io::Result<()> {
                Ok(())
            }
        }
    };
}

/// Implements the raw descriptor traits through `AsFd` and the conversions of `OwnedFd`.
macro_rules! raw_fd_conversions {
    ($name:ty) => {
        impl AsRawFd for $name {
            fn as_raw_fd(&self) -> RawFd {
                self.as_fd().as_raw_fd()
            }
        }

        impl FromRawFd for $name {
            unsafe fn from_raw_fd(fd: RawFd) -> Self {
                // SAFETY: the caller gives up the descriptor.
                unsafe { OwnedFd::from_raw_fd(fd) }.into()
            }
        }

        impl IntoRawFd for $name {
            fn into_raw_fd(self) -> RawFd {
                OwnedFd::from(self).into_raw_fd()
            }
        }
    };
}
