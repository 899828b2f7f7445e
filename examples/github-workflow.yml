# Save as .github/workflows/image.yml. Replace OWNER/envcheck@REF, and set the variable and the secrets below.
name: image
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  image:
    runs-on: ubuntu-latest
    env:
      IMAGE: ${{ vars.REGISTRY }}/train:${{ github.sha }}
    steps:
      - uses: actions/checkout@v5
      - run: docker build --tag "$IMAGE" .
      - if: github.event_name == 'push'
        env:
          REGISTRY: ${{ vars.REGISTRY }}
          LOGIN: ${{ secrets.REGISTRY_USER }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: docker login --username "$LOGIN" --password-stdin "$REGISTRY" <<<"$PASSWORD"
      - id: gate
        uses: OWNER/envcheck@REF
        with:
          target: ${{ env.IMAGE }}
          hosts: |
            gpu=A100,driver=535.104.05
            gpu=H100,driver=550.54.15
          push: ${{ github.event_name == 'push' }}
      - if: steps.gate.outputs.digest != ''
        env:
          DIGEST: ${{ steps.gate.outputs.digest }}
        run: echo "Deploy $DIGEST"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v6
        with:
          name: envcheck
          path: envcheck-reports
