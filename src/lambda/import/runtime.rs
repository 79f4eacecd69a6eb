//! The command that runs a handler, for each of Lambda's runtimes.

const JAVA_CLIENT: &str = "com.amazonaws.services.lambda.runtime.api.client.AWSLambda";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum LambdaRuntime {
    Python,
    Node,
    Ruby,
    Java,
    Dotnet,
    Go,
    Provided,
}

impl LambdaRuntime {
    pub fn parse(name: &str) -> Option<Self> {
        match name.split(|c: char| !c.is_ascii_alphabetic()).next()? {
            "python" => Some(Self::Python),
            "nodejs" => Some(Self::Node),
            "ruby" => Some(Self::Ruby),
            "java" => Some(Self::Java),
            "dotnet" | "dotnetcore" => Some(Self::Dotnet),
            "go" => Some(Self::Go),
            "provided" => Some(Self::Provided),
            _ => None,
        }
    }

    /// Whether its source folder is of no use until it is built.
    pub fn is_compiled(self) -> bool {
        matches!(self, Self::Java | Self::Dotnet | Self::Go)
    }

    /// `None` if it needs a handler, and has none.
    pub fn command(self, handler: Option<&str>) -> Option<Vec<String>> {
        let words = |words: &[&str]| words.iter().map(|&word| word.to_owned()).collect();
        Some(match (self, handler) {
            (Self::Provided, _) => words(&["./bootstrap"]),
            (_, None) => return None,
            // The client reads `src/app.handler` as `src.app.handler` by itself.
            (Self::Python, Some(handler)) => words(&["python3", "-m", "awslambdaric", handler]),
            (Self::Node, Some(handler)) => words(&["aws-lambda-ric", handler]),
            (Self::Ruby, Some(handler)) => words(&["aws_lambda_ric", handler]),
            (Self::Java, Some(handler)) => words(&["java", "-cp", ".:*:lib/*", JAVA_CLIENT, handler]),
            (Self::Go, Some(handler)) => vec![format!("./{handler}")],
            (Self::Dotnet, Some(handler)) => match handler.split_once("::") {
                None => words(&["dotnet", &format!("{handler}.dll")]),
                Some((assembly, _)) => words(&[
                    "dotnet",
                    "exec",
                    "--depsfile",
                    &format!("{assembly}.deps.json"),
                    "--runtimeconfig",
                    &format!("{assembly}.runtimeconfig.json"),
                    "Amazon.Lambda.RuntimeSupport.dll",
                    handler,
                ]),
            },
        })
    }

    /// What Lambda supplied, and the user now must.
    pub fn client(self) -> Option<&'static str> {
        match self {
            Self::Python => Some("`pip install awslambdaric`, and boto3 if the function uses it"),
            Self::Node => Some("`npm install aws-lambda-ric`, and the AWS SDK if the function uses it"),
            Self::Ruby => Some("`gem install aws_lambda_ric`, and the AWS SDK if the function uses it"),
            Self::Java => Some("aws-lambda-java-runtime-interface-client among its jars"),
            Self::Dotnet => Some("Amazon.Lambda.RuntimeSupport among its packages"),
            Self::Go => Some("aws-lambda-go 1.18 or later"),
            Self::Provided => None,
        }
    }
}
