//! A plain component, built with wit-bindgen alone.

#![allow(missing_docs, reason = "generated")]
// A native linker refuses the names of its exports.
#![cfg(target_family = "wasm")]

use exports::example::shop::orders::{
    self, BasketBorrow, Extras, GuestBasket, Item, Payment, Receipt,
};

wit_bindgen::generate!({ path: "plain/shop.wit" });

struct Shop;

impl Guest for Shop {
    fn append_note(path: String, text: Option<String>) -> Result<String, String> {
        let old = std::fs::read_to_string(&path).map_err(|error| error.to_string())?;
        let Some(text) = text else { return Ok(old) };
        std::fs::write(path, old.clone() + &text)
            .map(|()| old + &text)
            .map_err(|error| error.to_string())
    }

    fn status() {}
}

impl orders::Guest for Shop {
    type Basket = Self;

    fn place_order(
        items: Vec<Item>,
        extras: Extras,
        payment: Payment,
        slot: (char, i64),
    ) -> Result<Receipt, String> {
        if items.is_empty() {
            return Err("The order is empty.".into());
        }
        let total = items.iter().map(|item| item.unit_price * f32::from(item.count)).sum();
        Ok(Receipt { total, items, extras, payment, slot })
    }

    fn status() -> String {
        "open".into()
    }

    fn count(_: BasketBorrow<'_>) -> u32 {
        0
    }
}

impl GuestBasket for Shop {
    fn new() -> Self {
        Self
    }
}

export!(Shop);
