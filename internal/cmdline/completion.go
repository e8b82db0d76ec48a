package cmdline

import (
	"io"
	"strings"

	"github.com/alecthomas/kong"
	kongcompletion "github.com/jotaen/kong-completion"
	"github.com/posener/complete"
)

// PredictArgument is the first argument with which the scripts ask for the next word. The line is in COMP_LINE.
const PredictArgument = "__complete"

// A word with no prediction falls to the shell's own file names, which mind quotes and spaces.
var scripts = map[string]string{
	"bash": `complete -o default -o filenames -C 'NAME __complete' NAME
`,
	"zsh": `(( $+functions[compdef] )) || { autoload -U compinit && compinit; }
_NAME() {
  local -a found=(${(f)"$(COMP_LINE="${words[1,CURRENT-1]} $PREFIX" NAME __complete)"})
  compset -P '-*='
  (( $#found )) || { _files; return; }
  compadd -S '' -- ${(M)found:#*/}
  compadd -- ${found:#*/}
}
compdef _NAME NAME
`,
	"fish": `function __NAME_predicts
    set -l flag (string match -r -- '^-.*=' (commandline -ct))
    set -g __NAME_words "$flag"(COMP_LINE=(commandline -cp) NAME __complete)
    set -q __NAME_words[1]
end
complete -c NAME -n __NAME_predicts -f -a '$__NAME_words'
`,
}

// Completion is the command that prints a shell's script.
type Completion struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"bash, zsh or fish."`
}

// Run prints the script.
func (c *Completion) Run(ctx *kong.Context) error {
	_, err := io.WriteString(ctx.Stdout, strings.ReplaceAll(scripts[c.Shell], "NAME", ctx.Model.Name))
	return err
}

// Predictors holds the values to offer, by the name of a flag or an argument.
type Predictors map[string]complete.Predictor

// Folders predicts the names of folders.
var Folders = complete.PredictDirs("*")

// Predict prints the words that may come next in COMP_LINE.
func (p Predictors) Predict(parser *kong.Kong) error {
	command, err := kongcompletion.Command(parser)
	if err != nil {
		return err
	}
	p.attach(parser.Model.Node, command)
	completer := complete.New(parser.Model.Name, command)
	completer.Out = parser.Stdout
	completer.Complete()
	return nil
}

// attach goes by names and placeholders, so that a new flag needs no tag.
func (p Predictors) attach(node *kong.Node, command complete.Command) {
	for _, flag := range node.Flags {
		predictor := p[flag.Name]
		if flag.PlaceHolder == "DIR" {
			predictor = Folders
		}
		if predictor != nil && !flag.Hidden {
			command.GlobalFlags["--"+flag.Name] = predictor
			if flag.Short != 0 {
				command.GlobalFlags["-"+string(flag.Short)] = predictor
			}
		}
		if flag.Tag.Negatable != "" {
			command.GlobalFlags["--no-"+flag.Name] = complete.PredictNothing
		}
	}
	for i, argument := range node.Positional {
		if predictor := p[argument.Name]; predictor != nil {
			command.Args.(*kongcompletion.PositionalPredictor).Predictors[i] = predictor
		}
	}
	for _, child := range node.Children {
		if !child.Hidden {
			p.attach(child, command.Sub[child.Name])
		}
	}
}
