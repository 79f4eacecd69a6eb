//! Finds the paths that a source file names, and the types that it defines.

use proc_macro2::{Delimiter, TokenStream, TokenTree};

pub struct SourceFile {
    /// From `src/`, as in `sources/sqs/event.rs`.
    pub name: String,
    /// In full, as in `crate::aws::Arn`, whether they were written with `super` or in a group.
    pub paths: Vec<Vec<String>>,
    pub types: Vec<String>,
}

impl SourceFile {
    pub fn scan(name: &str, text: &str) -> Self {
        let mut file = Self { name: name.into(), paths: Vec::new(), types: Vec::new() };
        let tokens = text.parse().unwrap_or_else(|error| panic!("{name}: {error}"));
        file.visit(tokens, &file.module(), false);
        file
    }

    pub fn module(&self) -> Vec<String> {
        let parts = self.name.trim_end_matches(".rs").split('/').filter(|part| *part != "mod");
        std::iter::once("crate").chain(parts).map(String::from).collect()
    }

    /// A `type` directly inside an `impl` or a trait is an associated type, which defines nothing.
    fn visit(&mut self, tokens: TokenStream, module: &[String], is_in_impl: bool) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut rest = &tokens[..];
        // The words of the current item or statement, so far.
        let mut words: Vec<String> = Vec::new();
        while let [token, after @ ..] = rest {
            match token {
                TokenTree::Ident(_) if after_separator(after).is_some() => {
                    rest = self.path(Vec::new(), rest, module);
                    continue;
                }
                TokenTree::Ident(word) => {
                    let is_definition = match words.last().map(String::as_str) {
                        Some("struct" | "enum" | "trait") => true,
                        Some("type") => !is_in_impl,
                        _ => false,
                    };
                    let word = word.to_string();
                    if is_definition && word.starts_with(char::is_uppercase) {
                        self.types.push(word.clone());
                    }
                    words.push(word);
                }
                TokenTree::Group(block) if block.delimiter() == Delimiter::Brace => {
                    let mut inner = module.to_vec();
                    if let [.., keyword, name] = &words[..]
                        && keyword == "mod"
                    {
                        inner.push(name.clone());
                    }
                    let is_impl = words.iter().any(|word| word == "impl" || word == "trait");
                    self.visit(block.stream(), &inner, is_impl);
                    words.clear();
                }
                TokenTree::Group(group) => self.visit(group.stream(), module, false),
                TokenTree::Punct(mark) if mark.as_char() == ';' => words.clear(),
                _ => {}
            }
            rest = after;
        }
    }

    /// Reads the path that `tokens` start with, and returns what follows it.
    fn path<'a>(
        &mut self,
        mut path: Vec<String>,
        tokens: &'a [TokenTree],
        module: &[String],
    ) -> &'a [TokenTree] {
        match tokens {
            [TokenTree::Ident(word), rest @ ..] => {
                if path.is_empty() && (word == "self" || word == "super") {
                    path = module.to_vec();
                }
                if word == "super" {
                    path.pop();
                } else if word != "self" {
                    path.push(word.to_string());
                }
                if let Some(rest) = after_separator(rest) {
                    return self.path(path, rest, module);
                }
                self.paths.push(path);
                rest
            }
            [TokenTree::Group(group), rest @ ..] => {
                let members: Vec<TokenTree> = group.stream().into_iter().collect();
                let is_comma =
                    |token: &TokenTree| matches!(token, TokenTree::Punct(mark) if mark.as_char() == ',');
                for member in members.split(is_comma).filter(|member| !member.is_empty()) {
                    self.path(path.clone(), member, module);
                }
                rest
            }
            // A glob, or generic arguments.
            rest => {
                self.paths.push(path);
                rest
            }
        }
    }
}

/// What follows `::`, if the tokens start with that.
fn after_separator(tokens: &[TokenTree]) -> Option<&[TokenTree]> {
    let [TokenTree::Punct(first), TokenTree::Punct(second), rest @ ..] = tokens else { return None };
    (first.as_char() == ':' && second.as_char() == ':').then_some(rest)
}
