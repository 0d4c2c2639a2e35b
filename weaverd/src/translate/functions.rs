//! What the translator knows of the function that it is in.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use iced_x86::{Decoder, DecoderOptions, Instruction, Mnemonic, Register};

use super::Translator;
use super::frames::Frame;
use crate::process::Loaded;
use crate::semantics::roles::{Body, Role, Source};

/// A function, at its address in the subject.
pub struct Function {
    /// Empty if it is not known.
    pub range: Range<u64>,
    pub role: Role,
    pub body: Body,
    source: Source,
    frame: OnceCell<Option<Frame>>,
}

impl Function {
    /// Stands for code that no file describes.
    pub fn unknown() -> Function {
        let (role, body) = (Role::None, Body::Program);
        Function { range: 0..0, role, body, source: Source::Other, frame: OnceCell::new() }
    }

    /// Whether another thread may have the local that `instruction` reaches by the stack pointer.
    pub fn may_have_lent(&self, module: Option<&Loaded>, instruction: &Instruction) -> bool {
        let frame = self.frame.get_or_init(|| match module {
            _ if self.body != Body::Program => None,
            Some(module) if !self.range.is_empty() => {
                let mut code = instructions(module, &self.range).peekable();
                let is_unoptimised =
                    self.source != Source::Other && !code.peek().is_some_and(saves_register);
                // Until it is optimised, std uses a local that it has lent only through the pointer.
                let is_private = is_unoptimised && self.source == Source::UnoptimisedStd;
                (!is_private).then(|| Frame::of(&code.collect::<Vec<_>>(), is_unoptimised))
            }
            _ => Some(Frame::all_lent()),
        });
        frame.as_ref().is_some_and(|frame| frame.is_lent(instruction))
    }
}

fn instructions<'a>(
    module: &'a Loaded,
    range: &Range<u64>,
) -> impl Iterator<Item = Instruction> + 'a {
    let code = module.image.code(range.start - module.bias..range.end - module.bias);
    Decoder::with_ip(64, code, range.start, DecoderOptions::NONE).into_iter()
}

/// Unoptimised code keeps nothing in a register across a call, so it has none to save.
fn saves_register(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Push && instruction.op0_register() != Register::RAX
}

/// glibc has wide registers and vector comparisons in its string routines alone.
fn is_for_strings(instruction: &Instruction) -> bool {
    let is_wide = |register: Register| register.is_ymm() || register.is_zmm();
    matches!(instruction.mnemonic(), Mnemonic::Pmovmskb | Mnemonic::Pcmpistri | Mnemonic::Movntdq)
        || is_wide(instruction.op0_register())
}

impl Translator {
    /// The function that holds `pc`.
    pub(super) fn function_at(&mut self, module: Option<&Loaded>, pc: u64) -> Rc<Function> {
        let Some(module) = module else { return Rc::new(Function::unknown()) };
        let known = self.functions.range(..=pc).next_back();
        if let Some((_, function)) = known.filter(|(_, function)| function.range.contains(&pc)) {
            return function.clone();
        }
        let found = module.image.function(pc - module.bias);
        let range = found.range.start + module.bias..found.range.end + module.bias;
        let is_string_routine = self.resolved.range(range.clone()).next().is_some()
            || found.may_be_string_routine
                && instructions(module, &range).any(|it| is_for_strings(&it));
        let function = Rc::new(Function {
            range,
            role: found.role,
            body: if is_string_routine { Body::Silent } else { found.body },
            source: found.source,
            frame: OnceCell::new(),
        });
        if !function.range.is_empty() {
            self.functions.insert(function.range.start, function.clone());
        }
        function
    }
}
