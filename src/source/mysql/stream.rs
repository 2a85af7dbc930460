//! The binary log as the server sends it: each event checked, and its place known.

use std::sync::Arc;
use std::time::Duration;

use datafusion::common::{DataFusionError, Result, exec_datafusion_err, exec_err};
use futures::StreamExt;
use mysql_async::binlog::BinlogChecksumAlg;
use mysql_async::binlog::events::{Event, TransactionPayloadEvent};
use mysql_async::{BinlogStream, BinlogStreamRequest};

use super::connect::{code_of, connect, describe, failure, run};
use super::cursor::{Cursor, Malformed, utf8};
use super::server::{MysqlServer, file_number};
use crate::source::endpoint::{Endpoint, RESET};
use crate::source::{Offset, transient};

/// Where a file's first event starts.
pub const FILE_START: u64 = 4;
/// A server that sends not even a heartbeat for this long is taken for dead.
pub const SILENCE: Duration = Duration::from_secs(60);
/// Heartbeats every two seconds, and MariaDB's own events rather than stand-ins for them.
const SESSION: &str = "SET @master_heartbeat_period = 2000000000, \
    @source_heartbeat_period = 2000000000, @mariadb_slave_capability = 4";

const ROTATE: u8 = 4;
const FORMAT_DESCRIPTION: u8 = 15;
const HEARTBEATS: [u8; 2] = [27, 41];
const PAYLOAD: u8 = 40;
/// What a compressed transaction may hold: statements, table maps, rows and its end.
const IN_PAYLOAD: [u8; 9] = [2, 16, 19, 29, 30, 31, 32, 38, 39];

pub struct LogStream {
    events: BinlogStream,
    server: Arc<MysqlServer>,
    /// The end of the last event given.
    offset: Offset,
    /// Whether the file's format, and so the presence of checksums, is known yet.
    described: bool,
    /// How many bytes of a compressed transaction are still to come.
    inflated_left: u64,
}

impl LogStream {
    /// Without `waits`, the stream ends where the log does. The server cuts off a stream when
    /// another opens with the same `replica_id`.
    pub async fn open(
        endpoint: &Endpoint,
        server: &Arc<MysqlServer>,
        from: Offset,
        replica_id: u32,
        waits: bool,
    ) -> Result<Self> {
        let mut connection = connect(endpoint).await?;
        run(&mut connection, SESSION).await?;
        // A request has only 32 bits for the position. Beyond that the file is read from its start,
        // and the caller skips the transactions that it already has.
        let offset = if from.1 > u32::MAX.into() { Offset(from.0, FILE_START) } else { from };
        let file = server.file_name(offset.0);
        let request = BinlogStreamRequest::new(replica_id).with_filename(file.as_bytes());
        let request = if waits { request } else { request.with_non_blocking() };
        let events =
            connection.get_binlog_stream(request.with_pos(offset.1)).await.map_err(failure)?;
        Ok(Self { events, server: Arc::clone(server), offset, described: false, inflated_left: 0 })
    }

    pub fn offset(&self) -> Offset {
        self.offset
    }

    pub fn locate(&self) -> String {
        self.server.locate(self.offset)
    }

    pub async fn next(&mut self) -> Result<Event> {
        let event = match tokio::time::timeout(SILENCE, self.events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => return Err(self.explain(error)),
            Ok(None) => {
                return Err(transient(format!("MySQL closed its log at {}", self.locate())));
            }
            Err(_) => return Err(transient(format!("MySQL fell silent at {}", self.locate()))),
        };
        if self.inflated_left > 0 {
            // The driver says nothing if a payload fails to inflate, so count what comes out of it.
            let header = event.header();
            let left = self.inflated_left.checked_sub(header.event_size().into());
            let is_expected = IN_PAYLOAD.contains(&header.event_type_raw());
            self.inflated_left = left.filter(|_| is_expected).ok_or(Malformed)?;
        } else {
            self.verify(&event)?;
            self.step(&event)?;
        }
        Ok(event)
    }

    fn verify(&self, event: &Event) -> Result<()> {
        let computed = || event.calc_checksum(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_CRC32);
        // The server edits a format description after computing its checksum.
        let is_summed = event.header().event_type_raw() != FORMAT_DESCRIPTION;
        match event.checksum() {
            Some(sum) if is_summed && u32::from_le_bytes(sum) != computed() => exec_err!(
                "the event after {} in the binary log fails its checksum: if that happens again, \
                 {RESET}",
                self.locate()
            ),
            _ => Ok(()),
        }
    }

    fn step(&mut self, event: &Event) -> Result<()> {
        let header = event.header();
        match header.event_type_raw() {
            // The first rotation only names the file and position that we asked for.
            ROTATE if !self.described => return Ok(()),
            ROTATE => {
                let mut body = Cursor(event.data());
                let position = body.little(8)?;
                self.offset = Offset(file_number(utf8(body.0)?)?, position).max(self.offset);
                return Ok(());
            }
            kind if HEARTBEATS.contains(&kind) => return Ok(()),
            FORMAT_DESCRIPTION => self.described = true,
            PAYLOAD => {
                let payload =
                    event.read_event::<TransactionPayloadEvent>().map_err(|_| Malformed)?;
                self.inflated_left = payload.uncompressed_size();
            }
            _ => {}
        }
        // An event made up for this connection has no position, and positions wrap at 4 GiB.
        let is_repeated =
            header.event_type_raw() == FORMAT_DESCRIPTION && self.offset.1 > FILE_START;
        if header.log_pos() != 0 && !is_repeated {
            self.offset.1 += u64::from(header.log_pos().wrapping_sub(self.offset.1 as u32));
        }
        Ok(())
    }

    fn explain(&self, error: mysql_async::Error) -> DataFusionError {
        let cause = describe(&error);
        let is_displaced = cause.contains("same server_");
        match code_of(&error) {
            Some(1236 | 4052) if is_displaced => exec_datafusion_err!(
                "another sync or replica took over this connection's id: give each its own \
                 'server-id', or leave that option unset ({cause})"
            ),
            Some(1236) => exec_datafusion_err!(
                "the server cannot send its binary log from {}, so it was purged or reset: {RESET} ({cause})",
                self.locate()
            ),
            _ => failure(error),
        }
    }
}
