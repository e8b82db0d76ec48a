package hub

import (
	"fmt"
	"net/http"
)

// statusError is a refusal by the hub, told as what the user can do about it.
type statusError struct {
	status   int
	code     string // X-Error-Code, which mirrors may omit
	commit   string
	host     string
	name     modelName
	hasToken bool
}

func (e *statusError) fileAbsent() bool {
	return e.status == http.StatusNotFound && (e.code == "EntryNotFound" || e.code == "")
}

func (e *statusError) temporary() bool {
	return e.status >= http.StatusInternalServerError || e.status == http.StatusTooManyRequests ||
		e.status == http.StatusRequestTimeout
}

func (e *statusError) Error() string {
	status := fmt.Sprintf("HTTP %d %s", e.status, http.StatusText(e.status))
	access := "set HF_TOKEN to a token that has access"
	if e.hasToken {
		access = "check that your token is valid and has access"
	}
	switch {
	case e.code == "GatedRepo":
		return fmt.Sprintf("the model is gated; accept its terms at %s/%s, and %s", e.host, e.name.repo, access)
	case e.code == "RevisionNotFound":
		return fmt.Sprintf("the model has no branch, tag or commit %q", e.name.revision)
	case e.status == http.StatusForbidden:
		return fmt.Sprintf("no such folder, and %s refuses the model (%s); check the spelling, or %s", e.host, status, access)
	// The hub answers 401 for a missing model, so as not to reveal private ones.
	case e.status == http.StatusUnauthorized || e.status == http.StatusNotFound:
		return fmt.Sprintf("no such folder, and no such model on %s (%s); check the spelling, or if it is private, %s",
			e.host, status, access)
	case e.temporary():
		return fmt.Sprintf("%s answers %s; try again later", e.host, status)
	}
	return fmt.Sprintf("%s answers %s", e.host, status)
}
