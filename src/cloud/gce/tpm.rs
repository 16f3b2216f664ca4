//! Signs with the attestation key of a Shielded VM's TPM.
//!
//! The key is not stored. The TPM derives it from its endorsement seed and a template that Google leaves in it.
//! Commands and their fields are those of the TPM 2.0 Library specification, part 3.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::{Buf, Bytes};

use crate::fetch::retry;
use crate::guarded::Guarded;
use crate::problem::{Code, OrProblem, Result};

/// The first goes through the kernel's resource manager, which lets programs share the TPM.
const DEVICES: [&str; 2] = ["/dev/tpmrm0", "/dev/tpm0"];
const SOCKET_SILENCE: Duration = Duration::from_secs(30);
const LARGEST_REPLY: usize = 4096;
const NV_CHUNK: u16 = 512;
const ATTEMPTS: u32 = 5;

const TEMPLATE_INDEX: u32 = 0x01c1_0001;
const OWNER: u32 = 0x4000_0001;
const ENDORSEMENT: u32 = 0x4000_000b;
const FIRST_TRANSIENT: u32 = 0x8000_0000;
const SHA256: u16 = 0x000b;
const RSASSA: u16 = 0x0014;
/// An authorization area that holds one session: the empty password.
const NO_PASSWORD: [u8; 13] = [0, 0, 0, 9, 0x40, 0, 0, 9, 0, 0, 0, 0, 0];

const OBJECT_MEMORY_FULL: u32 = 0x902;
/// Yielded, testing, and retry.
const LATER: [u32; 3] = [0x908, 0x90a, 0x922];

#[derive(Clone, Copy, Debug)]
enum Command {
    CreatePrimary = 0x131,
    NvRead = 0x14e,
    Sign = 0x15d,
    FlushContext = 0x165,
    NvReadPublic = 0x169,
    GetCapability = 0x17a,
    Hash = 0x17d,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} failed with response code {1:#x}")]
struct Refusal(Command, u32);

/// RSA PKCS#1 v1.5 over SHA-256. Blocks.
pub fn sign(configured: Option<&Path>, data: &[u8]) -> Result<Vec<u8>> {
    static IN_USE: Mutex<()> = Mutex::new(());
    let _turn = IN_USE.held();
    let [shared, raw] = DEVICES.map(Path::new);
    let path = configured.unwrap_or(if shared.exists() { shared } else { raw });
    let signed = Tpm::open(path).and_then(|mut tpm| tpm.sign(data));
    signed.or_problem(Code::IdentityUnavailable, format_args!("TPM {}", path.display()))
}

struct Tpm(File);

impl Tpm {
    fn open(path: &Path) -> anyhow::Result<Self> {
        let kind = path.metadata()?.file_type();
        if kind.is_socket() {
            let socket = UnixStream::connect(path)?;
            socket.set_read_timeout(Some(SOCKET_SILENCE))?;
            return Ok(Self(OwnedFd::from(socket).into()));
        }
        ensure!(kind.is_char_device(), "it is neither a character device nor a socket");
        Ok(Self(File::options().read(true).write(true).open(path)?))
    }

    fn sign(&mut self, data: &[u8]) -> anyhow::Result<Vec<u8>> {
        let template = self.read_index(TEMPLATE_INDEX).context("reading the attestation key's template")?;
        let key = match self.create_key(&template) {
            Err(error) if matches!(error.downcast_ref(), Some(Refusal(_, OBJECT_MEMORY_FULL))) => {
                self.flush_leftovers()?;
                self.create_key(&template)?
            }
            key => key?,
        };
        let signature = self.sign_with(key, data);
        let flushed = self.flush(key);
        signature.and_then(|signature| flushed.and(Ok(signature)))
    }

    fn read_index(&mut self, index: u32) -> anyhow::Result<Vec<u8>> {
        let mut public = take_sized(&mut self.run(Command::NvReadPublic, &[index], &[])?)?;
        // Its index, name algorithm, attributes and policy come before its size.
        let _ = (public.try_get_u32()?, public.try_get_u16()?, public.try_get_u32()?, take_sized(&mut public)?);
        let size = public.try_get_u16()?;
        let mut contents = Vec::new();
        for offset in (0..size).step_by(NV_CHUNK.into()) {
            let length = NV_CHUNK.min(size - offset).to_be_bytes();
            let mut reply = self.run(Command::NvRead, &[OWNER, index], &[&length, &offset.to_be_bytes()])?;
            let _parameter_size = reply.try_get_u32()?;
            contents.extend(take_sized(&mut reply)?);
        }
        Ok(contents)
    }

    fn create_key(&mut self, template: &[u8]) -> anyhow::Result<u32> {
        let (no_secret, no_outside_info, no_pcrs) = (sized(&[0; 4])?, [0; 2], [0; 4]);
        let parameters = [&no_secret[..], &sized(template)?, &no_outside_info, &no_pcrs];
        Ok(self.run(Command::CreatePrimary, &[ENDORSEMENT], &parameters)?.try_get_u32()?)
    }

    /// The key is restricted: it signs only a digest that the TPM made, as shown by the ticket that comes with it.
    fn sign_with(&mut self, key: u32, data: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (rsassa, sha256) = (RSASSA.to_be_bytes(), SHA256.to_be_bytes());
        let mut ticket = self.run(Command::Hash, &[], &[&sized(data)?, &sha256, &OWNER.to_be_bytes()])?;
        let digest = sized(&take_sized(&mut ticket)?)?;
        let mut reply = self.run(Command::Sign, &[key], &[&digest, &rsassa, &sha256, &ticket])?;
        let _size_scheme_and_hash = (reply.try_get_u32()?, reply.try_get_u16()?, reply.try_get_u16()?);
        Ok(take_sized(&mut reply)?.into())
    }

    fn flush(&mut self, key: u32) -> anyhow::Result<()> {
        self.run(Command::FlushContext, &[], &[&key.to_be_bytes()]).map(drop)
    }

    /// Without the resource manager, a process that is killed while it signs leaves its key loaded, and a TPM has room
    /// for only three. The device then has one user at a time, so nobody is using what is found there.
    fn flush_leftovers(&mut self) -> anyhow::Result<()> {
        let (handles, at_most) = (1u32.to_be_bytes(), 16u32.to_be_bytes());
        let mut reply = self.run(Command::GetCapability, &[], &[&handles, &FIRST_TRANSIENT.to_be_bytes(), &at_most])?;
        let _more_and_capability = (reply.try_get_u8()?, reply.try_get_u32()?);
        (0..reply.try_get_u32()?).try_for_each(|_| self.flush(reply.try_get_u32()?))
    }

    /// Gives what follows the reply's header.
    fn run(&mut self, command: Command, handles: &[u32], parameters: &[&[u8]]) -> anyhow::Result<Bytes> {
        let authorized = matches!(command, Command::CreatePrimary | Command::NvRead | Command::Sign);
        let (tag, session): (u16, &[u8]) = if authorized { (0x8002, &NO_PASSWORD) } else { (0x8001, &[]) };
        let handles: Vec<_> = handles.iter().flat_map(|handle| handle.to_be_bytes()).collect();
        let body = [&(command as u32).to_be_bytes(), &handles[..], session, &parameters.concat()].concat();
        let request = [&tag.to_be_bytes()[..], &u32::try_from(body.len() + 6)?.to_be_bytes(), &body].concat();
        let mut attempt = 0;
        loop {
            self.0.write_all(&request)?;
            let mut reply = self.receive()?;
            match reply.try_get_u32()? {
                0 => return Ok(reply),
                code if LATER.contains(&code) && attempt < ATTEMPTS => std::thread::sleep(retry::pause(attempt)),
                code => bail!(Refusal(command, code)),
            }
            attempt += 1;
        }
    }

    /// One reply, less its tag and size. Older kernels drop whatever the first read leaves, so it must ask for all.
    fn receive(&mut self) -> anyhow::Result<Bytes> {
        let (mut reply, mut buffer) = (Vec::new(), [0; LARGEST_REPLY]);
        loop {
            let length = self.0.read(&mut buffer)?;
            ensure!(length > 0 && reply.len() + length <= LARGEST_REPLY, "the reply is cut short or too long");
            reply.extend(buffer.iter().take(length));
            if let Some(([_, _, size @ ..], rest)) = reply.split_first_chunk::<6>()
                && reply.len() >= usize::try_from(u32::from_be_bytes(*size))?
            {
                return Ok(Bytes::copy_from_slice(rest));
            }
        }
    }
}

/// A TPM2B: the bytes, after their length.
fn sized(bytes: &[u8]) -> anyhow::Result<Vec<u8>> {
    Ok([&u16::try_from(bytes.len())?.to_be_bytes(), bytes].concat())
}

fn take_sized(reply: &mut Bytes) -> anyhow::Result<Bytes> {
    let length = reply.try_get_u16()?.into();
    ensure!(length <= reply.len(), "a field of the reply is cut short");
    Ok(reply.split_to(length))
}
