// SPDX-License-Identifier: MIT OR Apache-2.0

//! What calls return as a connection ends. Linux TCP is the model.

/// An error for the application.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault<E> {
    /// `ECONNRESET`.
    Reset,
    /// `EPIPE`.
    Pipe,
    /// The connection was lost some other way.
    Lost(E),
}

/// What becomes of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    /// It joins the stream.
    Queue,
    /// It succeeds and goes nowhere, as the first write to a closed TCP peer does.
    Discard,
}

/// The ways in which a connection has ended so far.
#[derive(Debug)]
pub struct Outcome<E> {
    read_shut: bool,
    write_shut: bool,
    peer_finished: bool,
    peer_closed: bool,
    fault: Option<Fault<E>>,
    reported: bool,
}

impl<E> Default for Outcome<E> {
    fn default() -> Self {
        Self {
            read_shut: false,
            write_shut: false,
            peer_finished: false,
            peer_closed: false,
            fault: None,
            reported: false,
        }
    }
}

impl<E: Copy> Outcome<E> {
    /// The application shut reading down.
    pub fn shut_read(&mut self) {
        self.read_shut = true;
    }

    /// The application shut writing down.
    pub fn shut_write(&mut self) {
        self.write_shut = true;
    }

    /// The peer ended its stream.
    pub fn peer_finish(&mut self) {
        self.peer_finished = true;
    }

    /// The peer closed, having read all that was written here, or not.
    pub fn peer_close(&mut self, read_all: bool) {
        self.peer_finished = true;
        self.peer_closed = true;
        if !read_all {
            self.fail(Fault::Pipe);
        }
    }

    /// The connection broke. Only the first fault counts.
    pub fn fail(&mut self, fault: Fault<E>) {
        self.fault.get_or_insert(match fault {
            Fault::Reset if self.peer_finished => Fault::Pipe,
            _ => fault,
        });
    }

    /// The fault, whether or not it has been reported.
    pub fn fault(&self) -> Option<Fault<E>> {
        self.fault
    }

    /// Whether a fault waits to be reported.
    pub fn has_error(&self) -> bool {
        self.fault.is_some() && !self.reported
    }

    /// Reports the fault, once.
    pub fn take_error(&mut self) -> Option<Fault<E>> {
        let error = self.fault.filter(|_| !self.reported);
        self.reported = self.fault.is_some();
        error
    }

    /// Whether a read of an empty ring would return at once.
    pub fn read_ended(&self) -> bool {
        self.read_shut || self.peer_finished || self.fault.is_some()
    }

    /// Whether nothing more can join the stream.
    pub fn write_ended(&self) -> bool {
        self.write_shut || self.peer_closed || self.fault.is_some()
    }

    /// Whether both directions are shut: `POLLHUP`.
    pub fn hung_up(&self) -> bool {
        self.fault.is_some() || (self.read_ended() && self.write_shut)
    }

    /// Whether TCP would no longer call this connected.
    pub fn disconnected(&self) -> bool {
        self.fault.is_some() || (self.peer_finished && self.write_shut)
    }

    /// Whether new data is answered with a reset.
    pub fn refuses_data(&self) -> bool {
        self.read_shut && self.write_shut
    }

    /// The result of reading an empty ring, once [`Self::read_ended`]. `Ok` is end of stream.
    ///
    /// TCP reports any fault once, and then end of stream. That holds here for a reset, but a lost
    /// connection keeps failing, so that no reader takes a stream that was cut for a whole one.
    pub fn read_end(&mut self) -> Result<(), Fault<E>> {
        if self.peer_finished {
            return Ok(());
        }
        let error = self.take_error();
        let lost = self.fault.filter(|fault| matches!(fault, Fault::Lost(_)));
        error.or(lost).map_or(Ok(()), Err)
    }

    /// The result of a write of no bytes.
    pub fn write_nothing(&mut self) -> Result<(), Fault<E>> {
        let ended = self.write_shut || self.fault.is_some();
        let error = self.take_error().or(ended.then_some(Fault::Pipe));
        error.map_or(Ok(()), Err)
    }

    /// The result of a write that has moved no byte yet.
    pub fn write(&mut self) -> Result<Write, Fault<E>> {
        self.write_nothing()?;
        if !self.peer_closed {
            return Ok(Write::Queue);
        }
        self.fail(Fault::Pipe);
        Ok(Write::Discard)
    }
}
