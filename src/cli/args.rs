//! The command line: datafusion-cli's flags, a warehouse, and sqllogictest files.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use datafusion::common::Result;
use datafusion::config::ConfigOptions;
use datafusion::execution::disk_manager::DiskManagerBuilder;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryPool, TrackConsumersPool,
};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::logical_expr::ExplainFormat;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_cli::functions::{
    ListFilesCacheFunc, MetadataCacheFunc, ParquetMetadataFunc, StatisticsCacheFunc,
};
use datafusion_cli::object_storage::instrumented::{
    InstrumentedObjectStoreMode, InstrumentedObjectStoreRegistry,
};
use datafusion_cli::object_storage::{StdinCarriesCommands, is_stdin_location};
use datafusion_cli::pool_type::PoolType;
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::{MaxRows, PrintOptions};

use super::cluster::{Cluster, ServerRole};
use super::service::Service;

/// A SQL shell for Apache Paimon tables. Without -c or -f it reads standard input.
#[derive(Parser)]
#[command(name = "paimon-cli", version)]
pub struct Args {
    /// The folder or URL of the catalog `paimon`
    #[arg(short, long, env = "PAIMON_WAREHOUSE", default_value = "./warehouse")]
    pub warehouse: String,

    /// Run these statements, then exit. The first that fails ends the run with status 1
    #[arg(short, long, num_args = 1.., value_name = "SQL")]
    pub command: Vec<String>,

    /// Run these scripts, before any -c, then exit
    #[arg(short, long, num_args = 1..)]
    pub file: Vec<PathBuf>,

    /// Run these scripts first, instead of ~/.paimonrc
    #[arg(short, long, num_args = 0.., value_name = "FILE")]
    pub rc: Option<Vec<PathBuf>>,

    /// Run sqllogictest files, each in a new temporary warehouse, then exit
    #[cfg(feature = "sqllogictest")]
    #[arg(long, num_args = 1.., value_name = "FILE", conflicts_with_all = ["command", "file", "rc", "scheduler", "serve", "metrics"])]
    pub slt: Vec<PathBuf>,

    /// Change to this folder first
    #[arg(short = 'p', long, value_name = "FOLDER")]
    pub data_path: Option<PathBuf>,

    /// How to print results
    #[arg(long, value_enum, default_value_t = PrintFormat::Automatic)]
    format: PrintFormat,

    /// Print only results
    #[arg(short, long)]
    pub quiet: bool,

    /// The most rows that a table shows: a number, or inf
    #[arg(long, default_value = "40")]
    maxrows: MaxRows,

    /// Highlight SQL as it is typed
    #[arg(long)]
    color: bool,

    /// Rows in a batch
    #[arg(short, long, value_name = "ROWS")]
    batch_size: Option<NonZeroUsize>,

    /// Memory for queries and writes, such as 512m or 10g
    #[arg(short, long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,

    /// How that memory is shared: greedy or fair
    #[arg(long, value_name = "TYPE", default_value_t = PoolType::Greedy)]
    mem_pool_type: PoolType,

    /// How many users of memory to name when it runs out
    #[arg(long, value_name = "COUNT", default_value_t = 3)]
    top_memory_consumers: usize,

    /// Disk space for spilling, such as 10g
    #[arg(short, long, value_name = "SIZE", value_parser = size)]
    disk_limit: Option<usize>,

    /// Report requests for data files: disabled, summary or trace
    #[arg(long, value_name = "MODE", default_value_t = InstrumentedObjectStoreMode::Disabled)]
    object_store_profiling: InstrumentedObjectStoreMode,

    #[command(flatten)]
    pub cluster: Cluster,

    #[command(flatten)]
    pub service: Service,
}

impl Args {
    pub fn reads_standard_input(&self) -> bool {
        self.command.is_empty() && self.file.is_empty() && !self.is_service()
    }

    /// Whether the process lives until it is told to end.
    pub fn is_service(&self) -> bool {
        self.cluster.serve == Some(ServerRole::Sql) || self.service.metrics.is_some()
    }

    pub fn print_options(&self) -> PrintOptions {
        let registry =
            InstrumentedObjectStoreRegistry::new().with_profile_mode(self.object_store_profiling);
        let Self { format, quiet, maxrows, color, .. } = *self;
        PrintOptions { format, quiet, maxrows, color, instrumented_registry: Arc::new(registry) }
    }

    pub fn context(&self, printing: &PrintOptions) -> Result<SessionContext> {
        let mut runtime = RuntimeEnvBuilder::new()
            .with_object_store_registry(printing.instrumented_registry.clone());
        if let Some(limit) = self.memory_limit {
            runtime = runtime.with_memory_pool(match self.mem_pool_type {
                PoolType::Greedy => self.tracked(GreedyMemoryPool::new(limit)),
                PoolType::Fair => self.tracked(FairSpillPool::new(limit)),
            });
        }
        if let Some(limit) = self.disk_limit {
            runtime = runtime.with_disk_manager_builder(
                DiskManagerBuilder::default().with_max_temp_directory_size(limit as u64),
            );
        }
        let context = SessionContext::new_with_config_rt(self.config()?, runtime.build_arc()?);
        let caches = || Arc::clone(&context.runtime_env().cache_manager);
        context.register_udtf("parquet_metadata", Arc::new(ParquetMetadataFunc {}));
        context.register_udtf("metadata_cache", Arc::new(MetadataCacheFunc::new(caches())));
        context.register_udtf("statistics_cache", Arc::new(StatisticsCacheFunc::new(caches())));
        context.register_udtf("list_files_cache", Arc::new(ListFilesCacheFunc::new(caches())));
        Ok(context)
    }

    fn tracked(&self, pool: impl MemoryPool + 'static) -> Arc<dyn MemoryPool> {
        match NonZeroUsize::new(self.top_memory_consumers) {
            Some(count) => Arc::new(TrackConsumersPool::new(pool, count)),
            None => Arc::new(pool),
        }
    }

    /// `DATAFUSION_…` variables set any option, and win over the shell's own defaults.
    fn config(&self) -> Result<SessionConfig> {
        let mut options = ConfigOptions::from_env()?;
        if std::env::var_os("DATAFUSION_EXPLAIN_FORMAT").is_none() {
            options.explain.format = ExplainFormat::Tree;
        }
        if std::env::var_os("DATAFUSION_FORMAT_NULL").is_none() {
            options.format.null = "NULL".to_owned();
        }
        self.cluster.set_defaults(&mut options);
        let mut config = SessionConfig::from(options)
            .with_information_schema(true)
            .with_create_default_catalog_and_schema(false);
        if let Some(rows) = self.batch_size {
            config = config.with_batch_size(rows.get());
        }
        if self.reads_standard_input()
            || self.file.iter().any(|path| is_stdin_location(&path.to_string_lossy()))
        {
            config = config.with_extension(Arc::new(StdinCarriesCommands));
        }
        Ok(config)
    }
}

pub fn size(text: &str) -> Result<usize, String> {
    let lower = text.to_lowercase();
    let (digits, unit) =
        lower.split_at(lower.find(|c: char| !c.is_ascii_digit()).unwrap_or(lower.len()));
    let power = ["", "k", "m", "g", "t"]
        .iter()
        .position(|known| *known == unit.trim().strip_suffix('b').unwrap_or(unit.trim()));
    let bytes =
        || digits.parse::<usize>().ok()?.checked_mul(1024_usize.checked_pow(power? as u32)?);
    bytes()
        .ok_or_else(|| "it must be a whole number with an optional unit: k, m, g or t".to_owned())
}
