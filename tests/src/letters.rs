//! A member that is driven by hand, through `idgen.serve`. It saves nothing.

use crate::{Server, until};
use serde_json::{Value, json};

pub const PROTOCOL: i32 = 3;

pub struct HandDriven {
    pub id: String,
    term: i64,
}

impl HandDriven {
    /// Returns once it is listed, has reported, and may draw.
    pub fn join(allocator: &Server) -> HandDriven {
        let mut member = HandDriven { id: format!("{:032x}", rand::random::<u128>()), term: 0 };
        until("the member is welcome", || {
            let welcome = member.send(allocator, &member.hello())["welcome"].take();
            member.term = welcome["term"].as_i64().unwrap();
            if welcome["wants_report"] == true {
                member.send(allocator, &HandDriven::report(&[]));
            }
            welcome["wants_report"] == false && welcome["waiting"].is_null()
        });
        member
    }

    pub fn hello(&self) -> Value {
        json!({"hello": {"start": self.id, "name": self.id, "is_standby": false}})
    }

    pub fn letter(&self, request: &Value) -> Value {
        json!({"from": {"member": self.id, "term": self.term, "receipt": 0}, "request": request})
    }

    pub fn report(facts: &[Value]) -> Value {
        json!({"report": {"era": 0, "is_foreign": false, "facts": facts, "is_last": true}})
    }

    /// An SQL expression for the reply, as `json`. To the allocator, every earlier reply was lost.
    pub fn call(&self, request: &Value) -> String {
        let letter = self.letter(request);
        format!("convert_from(idgen.serve({PROTOCOL}, convert_to('{letter}', 'UTF8')), 'UTF8')::json")
    }

    fn send(&self, allocator: &Server, request: &Value) -> Value {
        serde_json::from_str(&allocator.sql(&format!("SELECT {}", self.call(request)))).unwrap()
    }
}
