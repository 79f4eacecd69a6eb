//! The syntax of the Serverless Framework's variables: `${source(argument):address, fallback}`.

/// One of the alternatives between a variable's commas.
pub(super) enum Term<'a> {
    Source {
        name: &'a str,
        argument: &'a str,
        address: &'a str,
    },
    Quoted(&'a str),
    /// Such as a number, or a variable of its own.
    Bare(&'a str),
}

/// Splits text around its first variable, whose braces are dropped.
pub(super) fn next_variable(text: &str) -> Option<(&str, &str, &str)> {
    // `${AWS::Region}` and `${Queue.Arn}` are left for `Fn::Sub`.
    let mut starts = text.match_indices("${").map(|(start, _)| start);
    let start = starts.find(|&start| source_name(text[start + 2..].trim_start()).is_some())?;
    let inner = &text[start + 2..];
    let end = find_outside(inner, '}')?;
    Some((&text[..start], &inner[..end], &inner[end + 1..]))
}

pub(super) fn terms(mut variable: &str) -> Vec<Term<'_>> {
    let mut terms = Vec::new();
    while let Some(comma) = find_outside(variable, ',') {
        terms.push(term(variable[..comma].trim()));
        variable = &variable[comma + 1..];
    }
    terms.push(term(variable.trim()));
    terms
}

fn term(text: &str) -> Term<'_> {
    let Some(name) = source_name(text) else {
        return unquoted(text).map_or(Term::Bare(text), Term::Quoted);
    };
    let rest = &text[name.len()..];
    let in_brackets =
        rest.strip_prefix('(').and_then(|inner| Some(inner.split_at(find_outside(inner, ')')?)));
    let (argument, rest) = in_brackets.map_or(("", rest), |(argument, rest)| (argument, &rest[1..]));
    let [argument, address] = [argument, rest.trim_start().trim_start_matches(':')]
        .map(|text| unquoted(text.trim()).unwrap_or(text.trim()));
    Term::Source { name, argument, address }
}

fn unquoted(text: &str) -> Option<&str> {
    ['\'', '"'].into_iter().find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
}

fn source_name(text: &str) -> Option<&str> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '.' && c != '-')?;
    let (name, rest) = text.split_at(end);
    let is_source = rest.starts_with('(') || (rest.starts_with(':') && !rest.starts_with("::"));
    (is_source && name.starts_with(|c: char| c.is_ascii_alphabetic())).then_some(name)
}

/// The first `wanted` that is in no quotes, braces or brackets.
fn find_outside(text: &str, wanted: char) -> Option<usize> {
    let mut depth = 0_usize;
    let mut quote = None;
    for (place, c) in text.char_indices() {
        match (quote, c) {
            (Some(open), _) => quote = quote.filter(|_| c != open),
            (None, _) if c == wanted && depth == 0 => return Some(place),
            (None, '\'' | '"') => quote = Some(c),
            (None, '{' | '(') => depth += 1,
            (None, '}' | ')') => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    None
}
