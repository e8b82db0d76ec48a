package ptx

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kerf/kerf/internal/ir"
	"github.com/kerf/kerf/internal/ir/irtest"
	"github.com/kerf/kerf/internal/ir/tile"
)

func lower(t *testing.T, k *ir.Kernel) *Module {
	t.Helper()
	m, err := Lower(k)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func wantAll(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("the output lacks %s", want)
		}
	}
}

func TestLowersEveryOp(t *testing.T) {
	k := irtest.EveryOp(t)
	used := map[ir.Op]bool{}
	k.Body.Walk(func(in *ir.Instr) { used[in.Op] = true })
	for _, op := range ir.Ops {
		if !used[op] && !op.Hopper && !op.Ada {
			t.Errorf("the test kernel lacks %s", op.Name)
		}
	}
	text := lower(t, k).Text
	if text != lower(t, irtest.EveryOp(t)).Text {
		t.Error("two runs differ")
	}
	wantAll(t, text,
		`asm "prmt.b32 $0, $1, $2, $3;", "=r,r,r,r"`,
		`asm sideeffect "ld.global.cs.b32 $0, [$1+-16];", "=r,l,~{memory}"`,
		`[$4+-16];", "=r,=r,=r,=r,r,~{memory}"`,
		"load <4 x i32>, <4 x i32> addrspace(1)*",
		"internal addrspace(1) constant [4 x i32] [i32 2, i32 3, i32 5, i32 -5], align 16",
	)
	for line := range strings.Lines(text) {
		if strings.Contains(line, ".sync.") && strings.Contains(line, " asm ") {
			wantAll(t, line, "sideeffect", "convergent")
		}
	}
}

func withOp(t *testing.T, op ir.Op) *ir.Kernel {
	return irtest.Kernel(t, "k", func(b *tile.Builder) {
		b.Param("out", ir.Ptr, "").Store(0, b.Thread().Apply(op))
	})
}

func TestNewOps(t *testing.T) {
	op := &ir.OpInfo{Name: "reverse", In: []ir.Type{ir.I32}, Out: []ir.Type{ir.I32}}
	if _, err := Lower(withOp(t, op)); err == nil || !strings.Contains(err.Error(), "reverse") {
		t.Errorf("an op with no form gives %v", err)
	}
	op.PTX = "brev.b32 %0, %1;"
	wantAll(t, lower(t, withOp(t, op)).Text, "brev.b32 $0, $1;")
	wantAll(t, lower(t, irtest.Lookups(t, 16)).Text, "+ptx70")
}

func TestProduced(t *testing.T) {
	m := lower(t, irtest.Lookups(t, 16))
	file := m.Stamp([]byte(".version 7.0\nret;\n"))
	if !m.Produced(file) {
		t.Error("a module does not know its own file")
	}
	if lower(t, irtest.Lookups(t, 32)).Produced(file) {
		t.Error("another module takes the file for its own")
	}
	for size := range file {
		if m.Produced(file[:size]) {
			t.Errorf("the first %d bytes pass for the file", size)
		}
	}
}

func TestFindLLC(t *testing.T) {
	const current = "LLVM version 19.1.7 nvptx64"
	for _, c := range []struct {
		name     string
		programs map[string]string
		variable string
		found    string
		failure  string
	}{
		{name: "none", failure: "no llc is on the PATH"},
		{name: "plain", programs: map[string]string{"llc": current, "llc-20": current}, found: "llc"},
		{name: "numbered", programs: map[string]string{"llc": "LLVM version 14.0.6 nvptx64", "llc-19": current}, found: "llc-19"},
		{name: "old", programs: map[string]string{"llc": "Debian LLVM version 18.1.8 nvptx64"}, failure: "LLVM 18, which is too old"},
		{name: "no target", programs: map[string]string{"llc": "LLVM version 20.1.0 x86-64"}, failure: "without the NVPTX target"},
		{name: "variable", programs: map[string]string{"llc": current, "mine": current}, variable: "mine", found: "mine"},
		{name: "wrong variable", programs: map[string]string{"llc": current}, variable: "absent", failure: "KERF_LLC"},
		{name: "other program", programs: map[string]string{"mine": "hello"}, variable: "mine", failure: "is not LLVM's llc"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir()
			for name, about := range c.programs {
				if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\necho '"+about+"'\n"), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			t.Setenv("PATH", dir)
			t.Setenv("KERF_LLC", c.variable)
			llc, err := FindLLC()
			switch {
			case c.failure != "" && err != nil:
				wantAll(t, err.Error(), c.failure, "apt install llvm-19")
			case c.failure != "" || err != nil || filepath.Base(string(llc)) != c.found:
				t.Errorf("got %q, %v", llc, err)
			}
		})
	}
}

func TestToolchainCompilesEveryOp(t *testing.T) {
	llc, err := FindLLC()
	if err != nil {
		t.Skip(err)
	}
	m := lower(t, irtest.EveryOp(t))
	code, err := llc.Compile(m)
	if err != nil {
		t.Fatal(err)
	}
	if again, _ := llc.Compile(m); !bytes.Equal(code, again) || !m.Produced(code) {
		t.Error("the output is not repeatable")
	}
	wantAll(t, string(code), ".target sm_80", ".maxntid 32", ".minnctapersm 1", `.pragma "nounroll"`,
		"ld.global.v4.", "st.global.v4.", "ld.shared.v4.", "st.shared.v4.", "mul.rn.f32", "add.rn.f32")

	ptxas, err := exec.LookPath("ptxas")
	if err != nil {
		t.Skip(err)
	}
	path := filepath.Join(t.TempDir(), "k.ptx")
	if err := os.WriteFile(path, code, 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command(ptxas, "-arch=sm_80", path, "-o", path+".cubin").CombinedOutput(); err != nil || len(out) > 0 {
		t.Errorf("ptxas: %v\n%s", err, out)
	}
}
