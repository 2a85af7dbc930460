//! What a sync must know of the server: its flavour, its settings, and where its log ends.

use std::collections::{BTreeMap, HashMap};

use datafusion::arrow::array::timezone::Tz;
use datafusion::common::{Result, exec_datafusion_err, plan_datafusion_err, plan_err};
use mysql_async::{Conn, Row};

use super::connect::select;
use super::gtids::Gtids;
use crate::source::Offset;

const VARIABLES: &str = "SHOW GLOBAL VARIABLES WHERE variable_name IN ('version', 'log_bin', \
    'log_bin_basename', 'binlog_format', 'binlog_row_image', 'binlog_row_value_options', \
    'server_uuid', 'server_id', 'time_zone', 'system_time_zone', 'lower_case_table_names', \
    'log_slave_updates', 'log_replica_updates', 'gtid_slave_pos', 'gtid_mode')";

/// MariaDB's newer collations have their ids only in the second table.
const COLLATION_TABLES: [&str; 2] = ["collations", "collation_character_set_applicability"];

const QUIET_ATTEMPTS: usize = 20;

#[derive(Debug, Default)]
pub struct MysqlServer {
    pub is_mariadb: bool,
    /// Whether names are stored in lower case, however a statement spells them.
    pub folds_names: bool,
    /// The log's file names, without their numbers.
    log_name: String,
    /// The character set of each collation id.
    pub(super) charsets: HashMap<u64, String>,
    variables: BTreeMap<String, String>,
    version: (u16, u16, u16),
}

impl MysqlServer {
    /// Reads the settings, and refuses those under which the log lacks rows or values.
    pub async fn inspect(connection: &mut Conn) -> Result<Self> {
        let mut server = Self {
            variables: select(connection, VARIABLES, ()).await?.into_iter().collect(),
            version: connection.server_version(),
            ..Self::default()
        };
        server.is_mariadb = server.variable("version").contains("MariaDB");
        server.folds_names = server.variable("lower_case_table_names") == "1";
        server.check_settings()?;
        server.check_logs_replication(connection).await?;
        let file = server.log_status(connection).await?.file;
        server.log_name = file.rsplit_once('.').map_or("", |(name, _)| name).into();
        let tables = if server.is_mariadb && server.version >= (10, 10, 0) { 2 } else { 1 };
        for table in &COLLATION_TABLES[..tables] {
            let query = format!(
                "SELECT id, character_set_name FROM information_schema.{table} WHERE id IS NOT NULL"
            );
            server.charsets.extend(select::<(u64, String)>(connection, &query, ()).await?);
        }
        Ok(server)
    }

    fn variable(&self, name: &str) -> &str {
        self.variables.get(name).map_or("", String::as_str)
    }

    fn check_settings(&self) -> Result<()> {
        if self.variable("log_bin") != "ON" {
            return plan_err!(
                "the server keeps no binary log: restart it with log_bin and binlog_format=ROW"
            );
        }
        if self.variable("lower_case_table_names") == "2" {
            return plan_err!(
                "the server has lower_case_table_names=2, under which its log may spell a table's \
                 name in any case: use a server with 0 or 1"
            );
        }
        let wanted = [
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("binlog_row_value_options", ""),
        ];
        match wanted.iter().find(|(name, value)| self.variable(name) != *value) {
            Some((name, value)) => plan_err!(
                "the server has {name}={}: run SET GLOBAL {name} = '{value}', put the same in its \
                 configuration, and reconnect its clients",
                self.variable(name)
            ),
            None => Ok(()),
        }
    }

    fn logs_replication(&self) -> bool {
        ["log_slave_updates", "log_replica_updates"].iter().any(|name| self.variable(name) == "ON")
    }

    async fn check_logs_replication(&self, connection: &mut Conn) -> Result<()> {
        let query = match self.version {
            _ if self.logs_replication() => return Ok(()),
            // MariaDB's SHOW SLAVE STATUS would need one more privilege.
            _ if self.is_mariadb => {
                "SHOW GLOBAL STATUS WHERE variable_name = 'Slaves_running' AND value > 0"
            }
            version if version < (8, 0, 22) => "SHOW SLAVE STATUS",
            _ => "SHOW REPLICA STATUS",
        };
        if select::<Row>(connection, query, ()).await?.is_empty() {
            return Ok(());
        }
        plan_err!(
            "the server is a replica that does not log what it applies: restart it with \
             log_slave_updates, or sync from its primary"
        )
    }

    /// How far MariaDB has applied another server's log without adding to its own.
    pub fn unlogged_replication(&self) -> &str {
        if self.logs_replication() { "" } else { self.variable("gtid_slave_pos") }
    }

    /// Whether this server can be a replica of the server with that identity.
    pub fn may_replicate(&self, identity: &str) -> bool {
        !self.is_mariadb || identity.split(' ').next() != Some(self.variable("server_id"))
    }

    pub async fn executed(&self, connection: &mut Conn) -> Result<Gtids> {
        let name = if self.is_mariadb { "gtid_binlog_state" } else { "gtid_executed" };
        let text =
            select::<String>(connection, &format!("SELECT @@global.{name}"), ()).await?.concat();
        Gtids::parse(&text).ok_or_else(|| exec_datafusion_err!("cannot read the server's {name}"))
    }

    /// An upper bound on the number of transactions that MySQL has logged and not yet committed.
    pub async fn commits_under_way(&self, connection: &mut Conn) -> Result<usize> {
        const ANONYMOUS: &str = "SHOW GLOBAL STATUS LIKE 'Ongoing_anonymous_transaction_count'";
        let anonymous = select::<(String, usize)>(connection, ANONYMOUS, ()).await?;
        let owned = select::<Option<String>>(connection, "SELECT @@global.gtid_owned", ()).await?;
        let owned = owned.iter().flatten().map(|ids| ids.matches('#').count());
        Ok(owned.chain(anonymous.iter().map(|(_, count)| *count)).sum())
    }

    /// The log's end, and the transactions before it if the server stood still for long enough to
    /// tell.
    pub async fn log_end_with_ids(&self, connection: &mut Conn) -> Result<(Offset, Option<Gtids>)> {
        let mut end = self.log_end(connection).await?;
        for _ in 0..QUIET_ATTEMPTS {
            let is_constant = !self.is_mariadb && self.variable("gtid_mode") == "OFF";
            let is_settled =
                is_constant || self.is_mariadb || self.commits_under_way(connection).await? == 0;
            let (ids, before) = (self.executed(connection).await?, end);
            end = self.log_end(connection).await?;
            if is_constant || is_settled && before == end {
                return Ok((end, Some(ids)));
            }
        }
        Ok((end, None))
    }

    /// Tells this server's log from any other. MariaDB has no UUID.
    pub fn identity(&self) -> String {
        match self.is_mariadb {
            true => format!("{} {}", self.variable("server_id"), self.variable("log_bin_basename")),
            false => self.variable("server_uuid").into(),
        }
    }

    pub fn time_zone(&self) -> Result<Tz> {
        let name = match (self.variable("time_zone"), self.variable("system_time_zone")) {
            ("SYSTEM", "UTC") => Some("UTC"),
            // The system's zone shows only as an abbreviation, which several zones share.
            ("SYSTEM", _) => None,
            (name, _) => Some(name),
        };
        name.and_then(|name| name.parse().ok()).ok_or_else(|| {
            plan_datafusion_err!(
                "cannot tell the server's time zone from time_zone={} and system_time_zone={}: set \
                 the option 'server-time-zone', for example to 'Europe/Berlin'",
                self.variable("time_zone"),
                self.variable("system_time_zone")
            )
        })
    }

    pub fn charset_of(&self, collation: u64) -> Option<&str> {
        self.charsets.get(&collation).map(String::as_str)
    }

    pub fn file_name(&self, number: u64) -> String {
        format!("{}.{number:06}", self.log_name)
    }

    pub fn locate(&self, offset: Offset) -> String {
        format!("{}:{}", self.file_name(offset.0), offset.1)
    }

    pub async fn log_end(&self, connection: &mut Conn) -> Result<Offset> {
        let status = self.log_status(connection).await?;
        Ok(Offset(file_number(&status.file)?, status.position))
    }

    /// Refuses a database whose changes the server leaves out of its log.
    pub async fn check_logged(&self, connection: &mut Conn, database: &str) -> Result<()> {
        let LogStatus { only, except, .. } = self.log_status(connection).await?;
        let lists = |list: &str| list.split(',').any(|listed| listed == database);
        if lists(&except) || !(only.is_empty() || lists(&only)) {
            return plan_err!(
                "the server does not log the database {database}: change its binlog_do_db or \
                 binlog_ignore_db"
            );
        }
        Ok(())
    }

    async fn log_status(&self, connection: &mut Conn) -> Result<LogStatus> {
        let query = match self.is_mariadb || self.version < (8, 2, 0) {
            true => "SHOW MASTER STATUS",
            false => "SHOW BINARY LOG STATUS",
        };
        let rows = select::<Row>(connection, query, ()).await?;
        let status = rows.first().and_then(|row| {
            let text = |index| row.get_opt::<String, usize>(index)?.ok();
            let position = text(1)?.parse().ok()?;
            Some(LogStatus { file: text(0)?, position, only: text(2)?, except: text(3)? })
        });
        status.ok_or_else(|| exec_datafusion_err!("{query} shows no binary log: turn on log_bin"))
    }
}

struct LogStatus {
    file: String,
    position: u64,
    only: String,
    except: String,
}

pub fn file_number(file: &str) -> Result<u64> {
    let number = file.rsplit_once('.').and_then(|(_, number)| number.parse().ok());
    number.ok_or_else(|| exec_datafusion_err!("the binary log {file:?} has no number in its name"))
}
