//! The token of a place in the log: which log that is, and which transactions lie before it.

use datafusion::common::{Result, exec_err};
use mysql_async::binlog::events::{Event, EventData};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::MysqlSession;
use super::connect::select;
use super::cursor::{Cursor, CursorResult, Malformed, utf8};
use super::gtids::Gtids;
use super::server::file_number;
use super::stream::FILE_START;
use super::transaction::Transactions;
use crate::source::database::Located;
use crate::source::endpoint::RESET;
use crate::source::{Mark, Offset};

/// Identifies a place in the binary log. As JSON, it is the token of a [`Mark`].
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct BinlogHistory {
    /// When the file was begun, in epoch seconds. A log that was reset has other files of the same
    /// names.
    created: u32,
    gtids: Gtids,
    /// When MariaDB's last transaction happened, or 0. Unrelated MariaDB servers can have the same
    /// GTIDs, and the time tells them apart.
    time: u32,
    /// How far the server had replicated another, if it does not log what it replicates.
    replicated: String,
}

/// What an event adds to the history.
pub enum Fact {
    Created(u32),
    /// The GTIDs that came before this file: intervals, each with its origin and its first and last
    /// number.
    Earlier(Vec<(String, u64, u64)>),
    Transaction(String, u64, u64),
    Time(u32),
}

impl Fact {
    pub fn gather(event: &Event, facts: &mut Vec<Self>) -> CursorResult<()> {
        let (header, mut body) = (event.header(), Cursor(event.data()));
        match header.event_type_raw() {
            15 => facts.push(Self::Created(header.timestamp())),
            33 | 42 => {
                let Ok(Some(EventData::GtidEvent(id))) = event.read_data() else {
                    return Err(Malformed);
                };
                let origin = origin(id.sid(), id.tag().map(|tag| tag.as_str()));
                facts.push(Self::Transaction(origin, id.gno(), id.gno()));
            }
            35 => facts.push(Self::Earlier(previous_gtids(body)?)),
            162 => {
                let (number, domain) = (body.little(8)?, body.little(4)?);
                let origin = format!("{domain}-{}", header.server_id());
                facts
                    .extend([Self::Transaction(origin, 1, number), Self::Time(header.timestamp())]);
            }
            163 => {
                let all = (0..body.little(4)? & 0x0fff_ffff).map(|_| {
                    Ok((format!("{}-{}", body.little(4)?, body.little(4)?), 1, body.little(8)?))
                });
                facts.push(Self::Earlier(all.collect::<CursorResult<_>>()?));
            }
            _ => {}
        }
        Ok(())
    }
}

fn origin(server: [u8; 16], tag: Option<&str>) -> String {
    match tag {
        Some(tag) => format!("{}:{tag}", Uuid::from_bytes(server)),
        None => Uuid::from_bytes(server).to_string(),
    }
}

/// The driver's parser of this event allocates for whatever counts it claims, and so can abort.
fn previous_gtids(mut body: Cursor) -> CursorResult<Vec<(String, u64, u64)>> {
    let header = body.little(8)?;
    let has_tags = header >> 56 != 0;
    let mut intervals = Vec::new();
    for _ in 0..if has_tags { header << 8 >> 16 } else { header } {
        let server = body.array()?;
        // A tag has at most 32 characters, so its length is one byte, whose lowest bit is a flag.
        let length = if has_tags { body.byte()? >> 1 } else { 0 };
        let tag = Some(utf8(body.take(length.into())?)?).filter(|tag| !tag.is_empty());
        for _ in 0..body.little(8)? {
            let (first, end) = (body.little(8)?, body.little(8)?);
            intervals.push((origin(server, tag), first, end.checked_sub(1).ok_or(Malformed)?));
        }
    }
    Ok(intervals)
}

impl BinlogHistory {
    pub fn of(mark: &Mark) -> Option<Self> {
        serde_json::from_str(mark.token.as_deref()?).ok()
    }

    pub fn token(&self) -> Option<String> {
        serde_json::to_string(self).ok()
    }

    pub fn learn(&mut self, facts: impl IntoIterator<Item = Fact>) {
        for fact in facts {
            match fact {
                Fact::Created(time) => self.created = time,
                Fact::Earlier(all) => all
                    .iter()
                    .for_each(|(origin, first, last)| self.gtids.add(origin, *first, *last)),
                Fact::Transaction(origin, first, last) => self.gtids.add(&origin, first, last),
                Fact::Time(time) => self.time = time,
            }
        }
    }
}

/// A reader of one file from its start, and the history of the place that it has reached.
struct BinlogScan {
    log: Transactions,
    history: BinlogHistory,
    offset: Offset,
}

impl BinlogScan {
    async fn step(&mut self) -> Result<()> {
        self.offset = self.log.next().await?.offset;
        self.history.learn(self.log.take_facts());
        Ok(())
    }
}

impl MysqlSession {
    /// The history at `offset`. Unless its ids are given, that takes a read of the file up to
    /// there.
    pub(super) async fn history_at(
        &mut self,
        offset: Offset,
        ids: Option<Gtids>,
    ) -> Result<BinlogHistory> {
        let mut scan = self.scan(offset.0).await?;
        match ids {
            Some(gtids) => scan.history.gtids = gtids,
            None => {
                while scan.offset < offset {
                    scan.step().await?;
                }
            }
        }
        Ok(scan.history)
    }

    /// Opens a file, and reads past the events at its start that describe it.
    async fn scan(&mut self, file: u64) -> Result<BinlogScan> {
        let mut log = self.link.read_log(Offset(file, FILE_START), None).await?;
        let replicated = self.link.server.unlogged_replication().to_owned();
        let mut history = BinlogHistory { replicated, ..BinlogHistory::default() };
        loop {
            let offset = log.next().await?.offset;
            let facts: Vec<_> = log.take_facts().collect();
            let is_described = facts.iter().any(|fact| matches!(fact, Fact::Earlier(_)));
            history.learn(facts);
            if is_described {
                return Ok(BinlogScan { log, history, offset });
            }
        }
    }

    /// Refuses a mark that was taken on this server, if the log can no longer be followed from it.
    pub(super) async fn check_own(&mut self, mark: &Mark) -> Result<()> {
        let server = &self.link.server;
        let (place, end) =
            (server.locate(mark.offset), server.log_end(&mut self.connection).await?);
        if mark.offset > end {
            let end = server.locate(end);
            return exec_err!(
                "it was synced to {place}, but the binary log was reset and ends at {end}: {RESET}"
            );
        }
        let now = match self.file_heads.get(&mark.offset.0) {
            Some(known) => known.clone(),
            None => self.scan(mark.offset.0).await?.history,
        };
        self.file_heads.insert(mark.offset.0, now.clone());
        match BinlogHistory::of(mark) {
            Some(then) if then.created != now.created => exec_err!(
                "it was synced to {place}, but the binary log was reset since, or this is another \
                 server: {RESET}"
            ),
            Some(then) if then.replicated != now.replicated => exec_err!(
                "the server has replicated changes without logging them: turn on \
                 log_slave_updates, then {RESET}"
            ),
            _ => Ok(()),
        }
    }

    /// Finds the place in this server's log that has the same transactions before it as another
    /// server's mark.
    pub(super) async fn translate(&mut self, mark: &Mark, server: &str) -> Result<Located> {
        let refuse = |cause: &str| exec_err!("it was synced from another server, {cause}: {RESET}");
        let Some(then) = BinlogHistory::of(mark).filter(|then| !then.gtids.is_empty()) else {
            return refuse("and its position has no GTID to go on from");
        };
        if !self.link.server.may_replicate(server) {
            return refuse("of which this one is no replica");
        }
        let wanted = match self.link.server.is_mariadb {
            true => then.gtids.last_of_each_domain(),
            false => then.gtids.clone(),
        };
        if !self.link.server.executed(&mut self.connection).await?.contains(&wanted) {
            return refuse("and this one lacks transactions that were synced. Let it catch up, or");
        }
        let mut scan = self.file_that_completes(&wanted).await?;
        let is_purged = scan.history.gtids.contains(&wanted);
        while !scan.history.gtids.contains(&wanted) {
            scan.step().await?;
        }
        let (is_exact, times) =
            (then.gtids.contains(&scan.history.gtids), [then.time, scan.history.time]);
        if is_purged && !is_exact {
            return refuse("and this one has purged its log from that place");
        }
        if is_exact && times[0] != times[1] && !times.contains(&0) {
            return refuse("and this one has other transactions under the same GTIDs");
        }
        let gap = (!is_exact)
            .then_some("the server that took over has changes that the last one had not");
        Ok(Located { mark: Mark { offset: scan.offset, token: scan.history.token() }, gap })
    }

    /// The newest file that begins without some of these transactions, or else the oldest.
    async fn file_that_completes(&mut self, wanted: &Gtids) -> Result<BinlogScan> {
        let files =
            select::<mysql_async::Row>(&mut self.connection, "SHOW BINARY LOGS", ()).await?;
        let mut names: Vec<String> = files.iter().filter_map(|row| row.get_opt(0)?.ok()).collect();
        while let Some(name) = names.pop() {
            let scan = self.scan(file_number(&name)?).await?;
            if names.is_empty() || !scan.history.gtids.contains(wanted) {
                return Ok(scan);
            }
        }
        exec_err!("the server lists no binary log")
    }
}
