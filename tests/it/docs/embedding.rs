//! Runs the manual's Rust examples, which are the files in `rust/`.

use crate::support::Lake;

pub fn is_tested(example: &str) -> bool {
    let mut files = std::fs::read_dir("tests/it/docs/rust").unwrap();
    files.any(|file| std::fs::read_to_string(file.unwrap().path()).unwrap().trim_end() == example)
}

fn shop() -> Lake {
    let lake = Lake::new();
    lake.run("CREATE DATABASE shop; CREATE TABLE shop.orders (id INT PRIMARY KEY, item STRING)");
    lake
}

mod plain_context {
    include!("rust/plain_context.rs");

    #[test]
    fn inserts_a_row() {
        let lake = super::shop();
        lake.block_on(report(&SessionContext::new(), lake.path().to_str().unwrap())).unwrap();
        assert_eq!(lake.rows("SELECT * FROM shop.orders"), ["1 nut"]);
    }
}

mod all_statements {
    include!("rust/all_statements.rs");

    #[test]
    fn mirrors_until_it_is_stopped() {
        let (lake, handle) = (super::Lake::new(), SyncHandle::new());
        let stop = async {
            while handle.progress().is_none_or(|progress| progress.committed < 7) {
                tokio::time::sleep(std::time::Duration::from_millis(10)).await;
            }
            handle.stop();
            Ok(())
        };
        let sync = mirror(SessionContext::new(), lake.path().to_str().unwrap(), &handle);
        lake.block_on(futures::future::try_join(sync, stop)).unwrap();
        assert_eq!(lake.rows("SELECT id FROM orders ORDER BY id"), ["101", "103", "104"]);
    }
}

mod writing {
    include!("rust/writing.rs");

    #[test]
    fn applies_an_offset_once() {
        let lake = super::shop();
        let orders = lake.block_on(lake.session().table("shop.orders")).unwrap();
        let new = lake.run("SELECT * FROM (VALUES (1, 'nut'), (2, 'bolt')) v (id, item)").remove(0);
        let gone = lake.run("SELECT 2 AS id").remove(0);
        let attempt = || lake.block_on(apply(&orders, 7, new.clone(), gone.clone())).unwrap();
        assert_eq!([attempt(), attempt()], [true, false]);
        assert_eq!(lake.rows("SELECT * FROM shop.orders"), ["1 nut"]);
    }
}

mod following {
    include!("rust/following.rs");

    #[test]
    fn sees_the_rows() {
        let lake = super::shop();
        lake.run("INSERT INTO shop.orders VALUES (1, 'nut')");
        let orders = lake.block_on(lake.session().table("shop.orders")).unwrap();
        assert_eq!(crate::support::lines(&lake.block_on(watch(&orders, 1)).unwrap()), ["+I 1 nut"]);
    }
}

mod suite {
    include!("rust/suite.rs");

    #[test]
    fn compares_results() {
        let lake = super::shop();
        let passes = |count| {
            let record = format!("query I\nSELECT count(*) FROM shop.orders\n----\n{count}\n");
            lake.block_on(check(lake.session(), &record)).is_ok()
        };
        assert_eq!([passes(0), passes(1)], [true, false]);
    }
}
