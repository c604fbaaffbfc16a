package hub_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/anesplit/anesplit/hub"
)

func ExampleClient_Download() {
	client, err := hub.NewClient(os.Getenv)
	if err != nil {
		log.Fatal(err)
	}
	dir, err := client.Download(context.Background(), hub.ID{Repo: "google/gemma-4-E2B-it"}, hub.Options{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("the checkpoint is in", dir)
}

func ExampleParseID() {
	id, err := hub.ParseID("google/gemma-4-E2B-it@refs/pr/7")
	fmt.Println(id.Repo, id.Revision, err)
	// Output: google/gemma-4-E2B-it refs/pr/7 <nil>
}
