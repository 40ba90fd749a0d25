"""What each tool does: it calls a public function, and picks from the result. No SDK is used."""
