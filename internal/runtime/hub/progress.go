package hub

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

const (
	redrawInterval = 100 * time.Millisecond
	logInterval    = 5 * time.Second
)

// bar shows one file's progress: redrawn in place on a terminal, and as a few plain lines elsewhere.
type bar struct {
	out      io.Writer
	remote   remoteFile
	terminal *progressbar.ProgressBar
	logged   time.Time
}

func newBar(out io.Writer, remote remoteFile) *bar {
	b := &bar{out: out, remote: remote, logged: time.Now()}
	title := "Downloading " + remote.name
	if remote.size > 0 {
		title += " (" + humanize.Bytes(uint64(remote.size)) + ")"
	}
	if file, ok := out.(*os.File); ok && term.IsTerminal(int(file.Fd())) && remote.size > 0 {
		b.terminal = progressbar.NewOptions64(remote.size,
			progressbar.OptionSetWriter(out),
			progressbar.OptionSetDescription(title),
			progressbar.OptionShowBytes(true),
			progressbar.OptionFullWidth(),
			progressbar.OptionSetRenderBlankState(true),
			progressbar.OptionThrottle(redrawInterval))
	} else {
		_, _ = fmt.Fprintln(out, title)
	}
	return b
}

func (b *bar) set(done int64) {
	if b.terminal != nil {
		_ = b.terminal.Set64(done)
	} else if time.Since(b.logged) >= logInterval && b.remote.size > 0 {
		b.logged = time.Now()
		_, _ = fmt.Fprintf(b.out, "  %d%%\n", 100*done/b.remote.size)
	}
}

func (b *bar) close() {
	if b.terminal != nil {
		_, _ = fmt.Fprintln(b.out)
	}
}
