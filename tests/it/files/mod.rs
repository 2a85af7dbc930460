//! `FROM 'path'` over files as people and programs save them.

mod csv;
mod external;
mod folders;
mod json;
mod typed;

use crate::support::Lake;

/// A warehouse beside a folder of files, for which `@` stands in a statement.
struct Folder {
    lake: Lake,
    files: tempfile::TempDir,
}

impl Folder {
    fn new() -> Self {
        Self { lake: Lake::new(), files: tempfile::tempdir().unwrap() }
    }

    fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self::new();
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path = self.files.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    fn spell(&self, sql: &str) -> String {
        sql.replace('@', self.files.path().to_str().unwrap())
    }

    #[track_caller]
    fn rows(&self, sql: &str) -> Vec<String> {
        self.lake.rows(&self.spell(sql))
    }

    #[track_caller]
    fn refuses(&self, sql: &str, cause: &str) {
        let error = self.lake.error(&self.spell(sql));
        assert!(error.contains(cause), "{error}");
    }

    /// The rows of a table with these columns, or else the file's, after `SELECT * FROM source`.
    #[track_caller]
    fn load(&self, columns: &str, source: &str) -> Vec<String> {
        self.rows(&format!("CREATE OR REPLACE TABLE t {columns} AS SELECT * FROM {source}"));
        self.rows("SELECT * FROM t ORDER BY 1")
    }

    /// The type of the column `v` of a file, and its values.
    #[track_caller]
    fn column(&self, name: &str) -> String {
        let types = self.rows(&format!("SELECT DISTINCT arrow_typeof(v) FROM '@/{name}'"));
        let values = self.rows(&format!("SELECT v FROM '@/{name}'"));
        format!("{}: {}", types.concat(), values.join("|"))
    }
}
