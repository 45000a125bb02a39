// SPDX-License-Identifier: MIT OR Apache-2.0

//! Message formats. A value of these types has been checked, once, when it was parsed.

use super::{require, Violation};

const MAGIC: [u8; 4] = *b"RDFD";
const VERSION: u8 = 1;
const FEATURE_IMMEDIATE: u32 = 1 << 0;
const FEATURE_RESUME: u32 = 1 << 1;

/// The smallest ring that a side may offer to any peer.
pub const MIN_RING: u32 = 16 << 10;
/// The smallest ring that a side may offer to a peer that can resume.
pub const QUIET_RING: u32 = 4 << 10;
/// The largest ring that a side may offer.
pub const MAX_RING: u32 = 1 << 30;
/// The most bytes that one write may carry.
pub const MAX_WRITE: u32 = 512 << 10;
/// The size of each posted receive.
pub const RECEIVE_SIZE: usize = 64;

/// Splits fixed-size fields off the front of a message.
pub(super) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    pub(super) fn take<const N: usize>(&mut self) -> Result<[u8; N], Violation> {
        let (field, rest) = self.0.split_first_chunk().ok_or(Violation)?;
        self.0 = rest;
        Ok(*field)
    }
}

pub(super) fn join<const N: usize>(fields: &[&[u8]]) -> [u8; N] {
    let mut message = [0; N];
    let bytes = fields.iter().flat_map(|field| field.iter());
    for (to, from) in message.iter_mut().zip(bytes) {
        *to = *from;
    }
    message
}

/// The key with which a stream's two sides sign their calls.
pub type Secret = [u8; 16];

/// What lets a stream go on over another link, and its link carry another stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Resumption {
    /// The port at which the sender takes calls about the stream.
    pub port: u16,
    /// The stream's name, which the initiator chooses at random. A reply has zero.
    pub id: u64,
    /// The initiator chooses this at random too. A reply has zeros.
    pub secret: Secret,
}

/// The private data of a request or a reply.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hello {
    /// How many receives the sender has posted.
    pub receives: u16,
    /// Whether it can use RDMA WRITE WITH IMMEDIATE.
    pub immediate: bool,
    /// It is there if the sender can resume a stream.
    pub resumption: Option<Resumption>,
}

impl Hello {
    /// The hello of a side that cannot resume a stream.
    pub fn new(receives: u16, immediate: bool) -> Self {
        Self {
            receives,
            immediate,
            resumption: None,
        }
    }

    /// Whether its receives are in range.
    pub fn is_valid(self) -> bool {
        (8..=1024).contains(&self.receives)
    }

    /// Reads a hello, or says how to refuse it.
    pub fn parse(bytes: &[u8]) -> Result<Self, Refusal> {
        let read = |mut fields: Fields<'_>| {
            require(fields.take()? == MAGIC)?;
            let [lowest, highest] = fields.take()?;
            let receives = u16::from_be_bytes(fields.take()?);
            let features = u32::from_be_bytes(fields.take()?);
            fields.take::<4>()?;
            let mut hello = Self::new(receives, features & FEATURE_IMMEDIATE != 0);
            if let (Ok(id), Ok(secret), Ok(port)) = (fields.take(), fields.take(), fields.take()) {
                let (id, port) = (u64::from_be_bytes(id), u16::from_be_bytes(port));
                let offered = features & FEATURE_RESUME != 0 && port != 0;
                hello.resumption = offered.then_some(Resumption { port, id, secret });
            }
            Ok((lowest..=highest, hello))
        };
        let (versions, hello) = read(Fields(bytes)).map_err(|Violation| Refusal::Malformed)?;
        if !versions.contains(&VERSION) {
            return Err(Refusal::Version);
        }
        hello.is_valid().then_some(hello).ok_or(Refusal::Malformed)
    }

    /// This side's reply to the `peer`'s hello, with the features that both have.
    pub fn reply_to(self, peer: Self) -> Self {
        let resumption = peer.resumption.and(self.resumption).map(|own| Resumption {
            id: 0,
            secret: Secret::default(),
            ..own
        });
        Self {
            immediate: self.immediate && peer.immediate,
            resumption,
            ..self
        }
    }

    /// The bytes to send.
    pub fn encode(self) -> [u8; 42] {
        let feature = |has, bit| if has { bit } else { 0 };
        let features = feature(self.immediate, FEATURE_IMMEDIATE)
            | feature(self.resumption.is_some(), FEATURE_RESUME);
        let (port, id, secret) = self
            .resumption
            .map(|own| (own.port, own.id, own.secret))
            .unwrap_or_default();
        join(&[
            &MAGIC,
            &[VERSION, VERSION],
            &self.receives.to_be_bytes(),
            &features.to_be_bytes(),
            &[0; 4],
            &id.to_be_bytes(),
            &secret,
            &port.to_be_bytes(),
        ])
    }
}

/// Why a listener rejects a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The hello makes no sense.
    Malformed = 1,
    /// The two sides share no version.
    Version = 2,
    /// Too many connections are waiting.
    Busy = 3,
    /// The peer, or the address that it asked for, is not allowed.
    Forbidden = 4,
    /// Memory or a queue pair could not be had.
    Resources = 5,
    /// The stream that is to be resumed is not here.
    UnknownStream = 6,
}

impl Refusal {
    /// The private data of the rejection.
    pub fn encode(self) -> [u8; 5] {
        join(&[&MAGIC, &[self as u8]])
    }

    /// The reason in a rejection's private data, if rdmafd sent it. A later version may add more.
    pub fn parse_reason(bytes: &[u8]) -> Option<u8> {
        bytes.strip_prefix(&MAGIC)?.first().copied()
    }
}

/// A registered receive ring.
///
/// # Invariants
///
/// `size` is a power of two from [`QUIET_RING`] to [`MAX_RING`], and `address + size` does not wrap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ring {
    address: u64,
    key: u32,
    size: u32,
}

impl Ring {
    /// Checks a ring's description.
    pub fn new(address: u64, key: u32, size: u32) -> Result<Self, Violation> {
        require(size.is_power_of_two() && (QUIET_RING..=MAX_RING).contains(&size))?;
        require(address.checked_add(size.into()).is_some())?;
        Ok(Self { address, key, size })
    }

    /// The remote address of its first byte.
    pub fn address(self) -> u64 {
        self.address
    }

    /// The remote key.
    pub fn key(self) -> u32 {
        self.key
    }

    /// Its size in bytes.
    pub fn size(self) -> u32 {
        self.size
    }
}

/// Where in the peer's ring a write goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    /// The remote address.
    pub address: u64,
    /// The remote key.
    pub key: u32,
}

/// What a control message says besides its counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Nothing more.
    Update,
    /// Write into this ring.
    Ring(Ring),
    /// Later bytes go to the ring last offered.
    Switch,
    /// The stream has ended.
    Fin,
    /// The stream has ended, and nothing more will be read.
    Close,
    /// The connection is aborted.
    Reset,
    /// Answer with any message.
    Ping,
    /// The sender had data and no credit.
    Starved,
    /// The answer to CLOSE, which ends the stream and leaves the link free.
    Done,
    /// As the first RING, on a link that an earlier stream has left. The initiator has this port.
    Open(Ring, u16),
    /// The byte at this offset, which has yet to be sent, is urgent.
    Urgent(u64),
}

/// A message that travels as a SEND.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Control {
    /// What it says.
    pub kind: Kind,
    /// Receives posted again since the last message.
    pub receives: u16,
    /// How far the sender has written into the receiver's ring.
    pub sent: u64,
    /// How far the sender's application has read.
    pub consumed: u64,
}

impl Control {
    /// The length of an encoded message.
    pub const SIZE: usize = 40;

    /// Reads a message, ignoring bytes past [`Self::SIZE`].
    pub fn parse(bytes: &[u8]) -> Result<Self, Violation> {
        let mut fields = Fields(bytes);
        let [kind, padding] = fields.take()?;
        let receives = u16::from_be_bytes(fields.take()?);
        let port = u16::from_be_bytes(fields.take()?);
        require(padding == 0 && fields.take()? == [0; 2] && (kind == 10) == (port != 0))?;
        let sent = u64::from_be_bytes(fields.take()?);
        let consumed = u64::from_be_bytes(fields.take()?);
        let address = u64::from_be_bytes(fields.take()?);
        let key = u32::from_be_bytes(fields.take()?);
        let size = u32::from_be_bytes(fields.take()?);
        require(matches!(kind, 2 | 10) || (key, size) == (0, 0))?;
        require(matches!(kind, 2 | 10 | 11) || address == 0)?;
        let kind = match kind {
            1 => Kind::Update,
            2 => Kind::Ring(Ring::new(address, key, size)?),
            3 => Kind::Switch,
            4 => Kind::Fin,
            5 => Kind::Close,
            6 => Kind::Reset,
            7 => Kind::Ping,
            8 => Kind::Starved,
            9 => Kind::Done,
            10 => Kind::Open(Ring::new(address, key, size)?, port),
            11 => Kind::Urgent(address),
            _ => return Err(Violation),
        };
        Ok(Self {
            kind,
            receives,
            sent,
            consumed,
        })
    }

    /// The bytes to send.
    pub fn encode(&self) -> [u8; Self::SIZE] {
        let kind = match self.kind {
            Kind::Update => 1,
            Kind::Ring(_) => 2,
            Kind::Switch => 3,
            Kind::Fin => 4,
            Kind::Close => 5,
            Kind::Reset => 6,
            Kind::Ping => 7,
            Kind::Starved => 8,
            Kind::Done => 9,
            Kind::Open(..) => 10,
            Kind::Urgent(_) => 11,
        };
        let port = match self.kind {
            Kind::Open(_, port) => port,
            _ => 0,
        };
        let (address, key, size) = match self.kind {
            Kind::Ring(ring) | Kind::Open(ring, _) => (ring.address, ring.key, ring.size),
            Kind::Urgent(offset) => (offset, 0, 0),
            _ => (0, 0, 0),
        };
        join(&[
            &[kind, 0],
            &self.receives.to_be_bytes(),
            &port.to_be_bytes(),
            &[0; 2],
            &self.sent.to_be_bytes(),
            &self.consumed.to_be_bytes(),
            &address.to_be_bytes(),
            &key.to_be_bytes(),
            &size.to_be_bytes(),
        ])
    }
}

/// The 32 bits that ride on a write, in host byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Immediate(pub u32);

impl Immediate {
    /// The most receives, and the most credit units, that one immediate can return.
    pub const MAX_COUNT: u16 = 63;
    /// On a stream that can resume, this bit of the receives asks for an answer instead.
    pub const ASK: u16 = 32;
    /// Bytes per unit of credit.
    pub const CREDIT_UNIT: u64 = 4096;
    const SENT_MASK: u32 = (1 << 20) - 1;

    /// Packs the counts, of which the last two are at most [`Self::MAX_COUNT`].
    pub fn new(sent: u64, receives: u16, credit_units: u16) -> Self {
        let counts = u32::from(receives) | (u32::from(credit_units) << 6);
        Self((sent as u32 & Self::SENT_MASK) | (counts << 20))
    }

    /// How many bytes this write adds to the `received` before it.
    pub fn bytes_after(self, received: u64) -> u32 {
        self.0.wrapping_sub(received as u32) & Self::SENT_MASK
    }

    /// Receives posted again since the last message.
    pub fn receives(self) -> u16 {
        (self.0 >> 20) as u16 & Self::MAX_COUNT
    }

    /// How many bytes further the sender's application has read.
    pub fn credit(self) -> u64 {
        u64::from(self.0 >> 26) * Self::CREDIT_UNIT
    }
}
