//! The stock. The lock lets one sale at a time read it and write it back; the fencing token stops a
//! sale whose lock ended while it was paused.

use std::num::NonZeroU16;

use anyhow::Result;
use lock_web_examples::Database;
use rusqlite::{OptionalExtension, TransactionBehavior};

const SKU_ON_SALE: u32 = 1;

const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS stock (
        sku INTEGER, stripe INTEGER, units INTEGER NOT NULL, token INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (sku, stripe)
    );
    CREATE TABLE IF NOT EXISTS orders (sku INTEGER NOT NULL, buyer INTEGER NOT NULL);
";

#[derive(Clone)]
pub struct Stock {
    database: Database,
    pub stripes: u16,
}

/// One row of the stock, which has one lock.
#[derive(Clone, Copy)]
pub struct Lot {
    pub sku: u32,
    pub stripe: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sale {
    Sold,
    SoldOut,
    NoSuchProduct,
    /// The database has seen a higher token.
    Fenced,
}

impl Stock {
    /// The first copy to start fills the stock. The others take it as they find it.
    pub async fn open(units: u32, stripes: NonZeroU16) -> Result<Self> {
        let database = Database::open(SCHEMA)?;
        let stripes = database.run(move |connection| {
            let fill = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let found: u16 = fill.query_one("SELECT count(*) FROM stock", [], |row| row.get(0))?;
            if found > 0 {
                return Ok(found);
            }
            let count = u32::from(stripes.get());
            for stripe in 0..count {
                let share = units / count + u32::from(stripe < units % count);
                let sql = "INSERT INTO stock (sku, stripe, units) VALUES (?1, ?2, ?3)";
                fill.execute(sql, (SKU_ON_SALE, stripe, share))?;
            }
            fill.commit().map(|()| stripes.get())
        });
        let stripes = stripes.await?;
        Ok(Self { database, stripes })
    }

    pub async fn sell(&self, lot: Lot, buyer: u32, token: i64) -> Result<Sale> {
        match self.read(lot, token).await? {
            None => Ok(Sale::NoSuchProduct),
            Some(0) => Ok(Sale::SoldOut),
            Some(units) => self.write(lot, units - 1, buyer, token).await,
        }
    }

    /// Reading stores the token too. Otherwise an earlier holder could still write between this
    /// read and our write, and we would overwrite its sale.
    async fn read(&self, lot: Lot, token: i64) -> Result<Option<u32>> {
        let sql = "UPDATE stock SET token = max(token, ?3) WHERE sku = ?1 AND stripe = ?2 \
                   RETURNING units";
        let values = (lot.sku, lot.stripe, token);
        let read = move |connection: &mut rusqlite::Connection| {
            connection
                .query_one(sql, values, |row| row.get(0))
                .optional()
        };
        self.database.run(read).await
    }

    async fn write(&self, lot: Lot, units: u32, buyer: u32, token: i64) -> Result<Sale> {
        let write = self.database.run(move |connection| {
            let sale = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let sql = "UPDATE stock SET units = ?4 WHERE sku = ?1 AND stripe = ?2 AND token <= ?3";
            if sale.execute(sql, (lot.sku, lot.stripe, token, units))? == 0 {
                return Ok(Sale::Fenced);
            }
            sale.execute("INSERT INTO orders VALUES (?1, ?2)", (lot.sku, buyer))?;
            sale.commit().map(|()| Sale::Sold)
        });
        write.await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_holder_that_paused_between_its_read_and_its_write_is_refused() -> Result<()> {
        let stock = Stock::open(1, NonZeroU16::MIN).await?;
        let lot = Lot { sku: 1, stripe: 0 };
        let (paused, next) = (10, 11);
        assert_eq!(stock.read(lot, paused).await?, Some(1));
        assert_eq!(stock.read(lot, next).await?, Some(1));
        assert_eq!(stock.write(lot, 0, 7, paused).await?, Sale::Fenced);
        assert_eq!(stock.write(lot, 0, 8, next).await?, Sale::Sold);
        Ok(())
    }
}
