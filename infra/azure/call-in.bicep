metadata description = 'The key from which the secrets for calling in are derived, in a vault of its own.'

param name string
param location string
param principalId string

@secure()
@minLength(32)
param key string

resource vault 'Microsoft.KeyVault/vaults@2023-07-01' = {
  name: name
  location: location
  properties: {
    tenantId: tenant().tenantId
    sku: { family: 'A', name: 'standard' }
    enableRbacAuthorization: true
    softDeleteRetentionInDays: 7
  }

  resource entry 'secrets' = {
    name: 'call-in-key'
    properties: { value: key }
  }
}

module access 'vault-access.bicep' = {
  name: '${name}-access'
  params: { vaultName: vault.name, principalId: principalId }
}

output reference string = 'keyvault:${vault::entry.properties.secretUri}'
