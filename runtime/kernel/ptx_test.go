package kernel

import "testing"

func TestEnableHints(t *testing.T) {
	for image, want := range map[string]string{
		".version 7.0\n.target sm_80\n\t//sm_90:a;\n\t//sm_90:b;\n": ".version 8.0\n.target sm_90\n\ta;\n\tb;\n",
		".version 8.1\n.target sm_80\n\t//sm_90:a;\n":               ".version 8.1\n.target sm_90\n\ta;\n",
		".version 7.0\n.target sm_80\n\ta;\n":                       ".version 7.0\n.target sm_80\n\ta;\n",
		".version 7.0\r\n.target sm_80\r\n\t//sm_90:a;\r\n":         ".version 8.0\r\n.target sm_90\r\n\ta;\r\n",
	} {
		if got := string(EnableHints([]byte(image))); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
